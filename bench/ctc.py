"""CTC loss plus gradient from float32 logits: speed against peers, on two threads, and accuracy."""

from __future__ import annotations

import ctypes
import dataclasses
import importlib.util
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np
from numpy.typing import NDArray

import sternway as sw

Row = dict[str, object]
GRADIENT_BOUND = 1e-5
TWO_THREAD_GOAL = 1.7


@dataclasses.dataclass(frozen=True)
class Case:
    frames: int
    batch: int
    classes: int
    labels: int
    goal: int | None = None
    """How many times faster than the fastest peer sternway aims to be."""
    uneven: bool = False
    scale: int = 1

    def __str__(self) -> str:
        shape = f"{self.frames}, {self.batch}, {self.classes}, {self.labels}"
        return shape + " uneven" * self.uneven + f" x{self.scale}" * (self.scale != 1)


SPEED_CASES = [
    Case(150, 32, 28, 40, goal=10),
    Case(500, 32, 32, 150, goal=20),
    Case(2000, 4, 32, 600, goal=15),
    Case(400, 32, 1024, 80, goal=20),
    Case(150, 32, 5000, 20, goal=12),
    Case(80, 128, 6625, 12, goal=12),
    Case(50, 64, 11, 5),
    Case(263, 13, 47, 71),
    Case(997, 3, 129, 211),
    Case(201, 7, 2503, 37),
    Case(500, 16, 32, 150, uneven=True),
    Case(200, 16, 1024, 40, uneven=True),
    Case(150, 32, 28, 40, scale=30),
    Case(200, 16, 1024, 40, scale=30),
]
THREAD_CASES = [case for case in SPEED_CASES if case.classes < 100]
ACCURACY_CASES = [
    Case(frames, 1, 32, frames // 20, scale=scale) for frames in (200, 2000, 20000) for scale in (1, 10, 100)
]


class Batch:
    """Random logits [T, B, V] and targets [B, L] that have nothing to do with them."""

    def __init__(self, case: Case) -> None:
        random = np.random.default_rng(0)
        shape = (case.frames, case.batch, case.classes)
        self.logits = random.standard_normal(shape, np.float32) * np.float32(case.scale)
        self.targets = random.integers(1, case.classes, (case.batch, case.labels), np.int32)
        share = random.permutation(np.linspace(1, 0.3 if case.uneven else 1, case.batch))
        self.frames = np.ceil(share * case.frames).astype(np.int32)
        self.labels = np.ceil(share * case.labels).astype(np.int32)


def with_sternway(batch: Batch) -> harness.Call:
    return lambda: sw.ctc_loss_and_grad(batch.logits, batch.targets, batch.frames, batch.labels)


def with_pytorch(batch: Batch, dtype: str = "float32") -> harness.Call:
    import torch

    torch.set_num_threads(1)
    logits = torch.tensor(batch.logits, dtype=getattr(torch, dtype), requires_grad=True)
    targets, frames, labels = map(torch.tensor, (batch.targets, batch.frames, batch.labels))

    def call() -> Any:
        log_probs = logits.log_softmax(-1)
        loss = torch.nn.functional.ctc_loss(log_probs, targets, frames, labels, reduction="none")
        return loss.detach(), torch.autograd.grad(loss.sum(), logits)[0]

    return call


def _padding(lengths: NDArray[np.int32], width: int) -> NDArray[np.bool_]:
    return np.arange(width) >= lengths[:, None]


def optax_arguments(batch: Batch) -> tuple[NDArray[Any], ...]:
    return (
        batch.logits.swapaxes(0, 1),
        _padding(batch.frames, len(batch.logits)).astype(np.float32),
        batch.targets,
        _padding(batch.labels, batch.targets.shape[1]).astype(np.float32),
    )


def with_optax(batch: Batch) -> harness.Call:
    """Gets its logits batch first, as it wants them, and so gives its gradient that way."""
    import jax
    import optax  # type: ignore[import-untyped]

    def loss_and_grad(logits: Any, *rest: Any) -> Any:
        loss, pull_back = jax.vjp(lambda x: optax.ctc_loss(x, *rest), logits)
        return loss, pull_back(jax.numpy.ones_like(loss))[0]

    arguments = jax.device_put(optax_arguments(batch), jax.devices("cpu")[0])
    compiled = jax.jit(loss_and_grad)
    return lambda: [result.block_until_ready() for result in compiled(*arguments)]


class _WarpCtcOptions(ctypes.Structure):
    # The thread count shares a union with a stream pointer. Location 0 is the CPU.
    _fields_ = (("location", ctypes.c_int), ("threads", ctypes.c_size_t), ("blank", ctypes.c_int))


def with_warp_ctc(batch: Batch) -> harness.Call:
    paddle = importlib.util.find_spec("paddle")
    if paddle is None or paddle.origin is None:
        raise SystemExit("warp-ctc comes from the paddlepaddle wheel, which is not installed")
    library = ctypes.CDLL(str(Path(paddle.origin).parent / "libs" / "libwarpctc.so"))
    _, count, classes = batch.logits.shape
    sizes = (batch.labels.ctypes, batch.frames.ctypes, classes, count)
    options = _WarpCtcOptions(threads=1)

    workspace_bytes = ctypes.c_size_t()
    if status := library.get_workspace_size(*sizes, options, ctypes.byref(workspace_bytes)):
        raise SystemExit(f"warp-ctc's get_workspace_size gave status {status}")
    workspace = np.empty(workspace_bytes.value, np.uint8)
    targets = batch.targets[~_padding(batch.labels, batch.targets.shape[1])]
    loss, grad = np.empty(count, np.float32), np.zeros_like(batch.logits)
    before = (batch.logits.ctypes, grad.ctypes, targets.ctypes)

    def call() -> Any:
        if status := library.compute_ctc_loss(*before, *sizes, loss.ctypes, workspace.ctypes, options):
            raise SystemExit(f"warp-ctc's compute_ctc_loss gave status {status}")
        return loss, grad

    return call


PEERS = {"PyTorch": with_pytorch, "optax": with_optax, "warp-ctc": with_warp_ctc}


def race(case: Case, options: harness.Options) -> tuple[Row, Row]:
    """A row of times and a row of gradient errors."""
    batch = Batch(case)
    errors: Row = {"T, B, V, L": str(case)}

    def check(results: dict[str, Any]) -> None:
        true_loss, true_grad = map(np.asarray, with_pytorch(batch, "float64")())
        for name, result in results.items():
            loss, grad = map(np.asarray, result)
            grad = grad.swapaxes(0, 1) if name == "optax" else grad
            errors[name] = harness.largest_error(grad, true_grad)
            # A peer must only show that it solves the same problem. On large logits its answer may
            # be wrong altogether, which the table of errors then shows.
            if name == "sternway" or case.scale == 1:
                bound = GRADIENT_BOUND if name == "sternway" else 0.05
                harness.require_close(f"{case}: the loss of {name}", loss, true_loss, bound)
                harness.require_close(f"{case}: the gradient of {name}", grad, true_grad, bound)

    calls = {name: make(batch) for name, make in {"sternway": with_sternway, **PEERS}.items()}
    times = harness.measure(calls, options, check)
    lead = min(times[peer].median for peer in PEERS) / times["sternway"].median
    goal = None if case.goal is None else f"{case.goal}: {harness.verdict(lead >= case.goal)}"
    return {"T, B, V, L": str(case), **times, "times faster": lead, "goal": goal}, errors


def thread_row(case: Case, options: harness.Options) -> Row:
    """`ceiling` is what this machine's second core adds to two calls that share nothing."""
    threads = {"one thread": 1, "two threads": 2, "two callers": 1}
    call, other = with_sternway(Batch(case)), with_sternway(Batch(case))
    repeats = max(1, 2_000_000 // (case.frames * case.batch * case.labels))  # outlasts a thread's start

    def repeat(work: harness.Call) -> None:
        for _ in range(repeats):
            work()

    def two_callers() -> None:
        helper = threading.Thread(target=repeat, args=(other,))
        helper.start()
        repeat(call)
        helper.join()

    def check(results: dict[str, Any]) -> None:
        for one, two in zip(results["one thread"], results["two threads"], strict=True):
            harness.require_close(f"{case}: the result on two threads", two, one, 0)

    calls = {"one thread": call, "two threads": call, "two callers": two_callers}
    times = harness.measure(calls, options, check, before_turn=lambda name: sw.set_num_threads(threads[name]))
    one = times["one thread"].median
    ceiling = 2 * repeats * one / times.pop("two callers").median
    gain = one / times["two threads"].median
    met = harness.verdict(gain >= TWO_THREAD_GOAL)
    return {
        "T, B, V, L": str(case),
        **times,
        "speed-up": gain,
        f"goal {TWO_THREAD_GOAL}": met,
        "ceiling": ceiling,
    }


def accuracy_row(case: Case) -> Row:
    batch = Batch(case)
    truth = np.asarray(with_pytorch(batch, "float64")()[1])
    ours, theirs = (
        harness.largest_error(np.asarray(make(batch)()[1]), truth) for make in (with_sternway, with_pytorch)
    )
    met = harness.verdict(ours <= GRADIENT_BOUND)
    return {"T, B, V, L": str(case), "sternway": ours, "PyTorch": theirs, f"goal {GRADIENT_BOUND}": met}


def main() -> None:
    options = harness.parse_options(
        f"{__doc__} Cases have names like 'speed 150, 32, 28, 40', 'threads ...' and 'accuracy ...'."
    )

    def selected(section: str, cases: list[Case]) -> Iterator[Case]:
        return (case for case in cases if options.selects(f"{section} {case}"))

    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(
        options,
        ("torch", "jax", "optax", "paddlepaddle"),
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
    )
    races = [race(case, options) for case in selected("speed", SPEED_CASES)]
    report.table(
        "Loss plus gradient on one thread. warp-ctc writes into reused buffers; the others allocate.\n"
        "'uneven' lengths are 30% to 100% of the full ones, and 'x30' scales the logits.",
        (times for times, _ in races),
    )
    report.table(
        "Largest gradient error of those calls, against PyTorch in float64.",
        (errors for _, errors in races),
    )
    report.table(
        "Largest float32 gradient error on long input, against PyTorch in float64.",
        map(accuracy_row, selected("accuracy", ACCURACY_CASES)),
    )
    if harness.available_cores() >= 2:
        harness.limit_threads(2)
        report.table(
            "sternway on two threads, with the same result as on one.",
            (thread_row(case, options) for case in selected("threads", THREAD_CASES)),
        )


if __name__ == "__main__":
    main()
