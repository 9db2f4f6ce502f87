"""The transducer losses on cuda:0, beside a copy and, where it is installed, torchaudio."""

from __future__ import annotations

import importlib.util
from typing import Any

import harness
import torch
from gpu import DTYPES, require_close
from harness import Goal, Row
from joint_steps import JointSteps

import sternway as sw

SHAPES = [(32, 150, 40, 28), (16, 400, 90, 500), (32, 235, 70, 1025), (16, 150, 20, 5000)]
JOINT_SHAPE, JOINER_WIDTH, FEWEST_LABELS = (128, 235, 96, 1024), 640, 40
MOVE_GOAL, JOINT_SECONDS_GOAL, JOINT_BYTES_GOAL = 0.85, 0.03, 2**31
HAS_TORCHAUDIO = importlib.util.find_spec("torchaudio") is not None


def loss_row(shape: tuple[int, int, int, int], dtype: str, options: harness.Options) -> Row:
    batch, frames, labels, classes = shape
    logits = torch.randn(batch, frames, labels + 1, classes, device="cuda", dtype=DTYPES[dtype])
    targets = torch.randint(1, classes, (batch, labels), device="cuda", dtype=torch.int32)
    lengths = [torch.full((batch,), length, device="cuda", dtype=torch.int32) for length in (frames, labels)]
    # The logits are read twice, and their gradient is written once.
    source = torch.empty(3 * logits.nbytes // 8, device="cuda")
    target = torch.empty_like(source)
    calls: dict[str, harness.Call] = {"sternway": lambda: sw.rnnt_loss_and_grad(logits, targets, *lengths)}
    if HAS_TORCHAUDIO and dtype == "float32":
        from torchaudio.functional import rnnt_loss

        def theirs() -> tuple[torch.Tensor, torch.Tensor]:
            leaf = logits.detach().requires_grad_()
            loss = rnnt_loss(leaf, targets, *lengths, blank=0, reduction="none")
            return loss, torch.autograd.grad(loss.sum(), leaf)[0]

        calls["torchaudio"] = theirs

    def check(answers: dict[str, Any]) -> None:
        truth = sw.rnnt_loss_and_grad(logits[:1].double().cpu(), targets[:1].cpu())
        for name in calls:
            bound = 1e-5 if (name, dtype) == ("sternway", "float32") else 0.02
            for got, expected in zip(answers[name], truth, strict=True):
                first = torch.from_dlpack(got.detach())[:1]
                require_close(f"{name} on {shape}", first, torch.from_dlpack(expected).cuda(), bound)

    times = harness.measure(
        calls | {"copy": lambda: target.copy_(source)}, options, check, torch.cuda.synchronize
    )
    share = times["copy"].median / times["sternway"].median
    goal = Goal(f"{MOVE_GOAL:.0%} of a copy", share / MOVE_GOAL)
    return {
        "B, T, U, V": str(shape)[1:-1],
        "dtype": dtype,
        **times,
        "of a copy": f"{share:.0%}",
        "goal": goal,
    }


def joint_rows(options: harness.Options) -> list[Row]:
    lengths = torch.linspace(FEWEST_LABELS, JOINT_SHAPE[2], JOINT_SHAPE[0]).round()
    rows = []
    for posteriors in ("random", "sharp"):
        steps = JointSteps(JOINT_SHAPE, JOINER_WIDTH, posteriors == "sharp", "cuda", lengths)
        # torchaudio cannot take this batch, which has more than 2^31 logits.
        ways = {"joint loss": steps.joint, "joiner and rnnt_loss": steps.plain}
        calls = {name: torch.autocast("cuda", torch.float16)(way) for name, way in ways.items()}

        def check(answers: dict[str, Any]) -> None:
            JointSteps.require_close("the joint loss", *answers.values(), tolerance=0.02)

        for name, time in harness.measure(calls, options, check, torch.cuda.synchronize).items():
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            calls[name]()
            peak = torch.cuda.max_memory_allocated() - before
            row: Row = {"way": name, "posteriors": posteriors, "time": time, "GiB": peak / 2**30}
            if name == "joint loss":
                row["goal"] = Goal(
                    "30 ms and 2 GiB", min(JOINT_SECONDS_GOAL / time.median, JOINT_BYTES_GOAL / peak)
                )
            rows.append(row)
    return rows


def main() -> None:
    options = harness.parse_options(__doc__)
    torch.manual_seed(0)
    report = harness.Report(options, ["torch"], gpu=torch.cuda.get_device_name())
    shapes = [shape for shape in SHAPES if options.selects(f"rnnt {shape}")]
    report.table(
        "RNN-T loss and gradient", (loss_row(shape, dtype, options) for shape in shapes for dtype in DTYPES)
    )
    if options.selects("joint"):
        report.table(f"Joiner and loss in float16, at B, T, U, V = {JOINT_SHAPE}", joint_rows(options))


if __name__ == "__main__":
    main()
