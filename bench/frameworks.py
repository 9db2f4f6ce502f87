"""CTC forward and backward from float32 logits through each framework's autograd, against its own CTC."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ctc
import ctc_contenders
import harness
import numpy as np
from harness import Goal, Row

import sternway as sw

Calls = dict[str, harness.Call]
OWN = "its own"


def torch_calls(batch: ctc_contenders.Batch) -> Calls:
    import torch

    import sternway.torch as swt

    torch.set_num_threads(1)
    logits = torch.tensor(batch.logits, requires_grad=True)
    labels = (torch.tensor(batch.targets), torch.tensor(batch.frames), torch.tensor(batch.labels))

    def step(loss_of: Callable[[], Any]) -> Any:
        loss = loss_of()
        loss.backward()
        grad, logits.grad = logits.grad, None
        return loss.detach(), grad

    losses = {
        OWN: lambda: torch.nn.functional.ctc_loss(logits.log_softmax(-1), *labels),
        "sternway": lambda: swt.ctc_loss(logits, *labels, from_logits=True),
        "drop-in": lambda: swt.ctc_loss(logits.log_softmax(-1), *labels),
    }
    return {name: functools.partial(step, loss_of) for name, loss_of in losses.items()}


def paddle_calls(batch: ctc_contenders.Batch) -> Calls:
    import paddle

    import sternway.paddle as swp

    paddle.device.set_device("cpu")
    logits = paddle.to_tensor(batch.logits, stop_gradient=False)
    lengths = [paddle.to_tensor(x, "int64") for x in (batch.frames, batch.labels)]
    targets = paddle.to_tensor(batch.targets)

    def step(function: Callable[..., Any]) -> Any:
        x = logits.detach()
        x.stop_gradient = False
        loss = function(x, targets, *lengths)
        loss.backward()
        return loss.detach(), x.grad

    functions: dict[str, Any] = {OWN: paddle.nn.functional.ctc_loss, "sternway": swp.ctc_loss}
    return {name: functools.partial(step, function) for name, function in functions.items()}


def jax_calls(batch: ctc_contenders.Batch) -> Calls:
    import jax
    import optax  # type: ignore[import-untyped]

    import sternway.jax as swj

    arguments = jax.device_put(ctc_contenders.optax_arguments(batch), jax.devices("cpu")[0])

    def compiled(function: Callable[..., Any]) -> harness.Call:
        step = jax.jit(jax.value_and_grad(lambda *x: (function(*x) / batch.labels).mean()))
        return lambda: jax.block_until_ready(step(*arguments))  # type: ignore[no-untyped-call]

    return {OWN: compiled(optax.ctc_loss), "sternway": compiled(swj.ctc_loss)}


# The calls, and how many times faster than the framework's own CTC sternway aims to be.
FRAMEWORKS = {"PyTorch": (torch_calls, 20), "Paddle": (paddle_calls, 8), "JAX": (jax_calls, 5)}


def true_answer(batch: ctc_contenders.Batch) -> tuple[Any, Any]:
    losses, grads = map(np.asarray, ctc_contenders.with_pytorch(batch, "float64")())
    weights = 1 / (batch.labels * len(batch.labels))
    return losses @ weights, grads * weights[:, None]


def race(
    framework: str,
    case: ctc_contenders.Case,
    batch: ctc_contenders.Batch,
    truth: Any,
    options: harness.Options,
) -> Row:
    make_calls, goal = FRAMEWORKS[framework]

    def check(answers: dict[str, Any]) -> None:
        for name, answer in answers.items():
            bound = ctc.PEER_BOUND if name == OWN else ctc.GRADIENT_BOUND
            ctc_contenders.compare(f"{framework} {case}: {name}", answer, truth, bound, framework == "JAX")

    times = harness.measure(make_calls(batch), options, check, before_turn=harness.settle)
    row: Row = {ctc.SHAPE: str(case), OWN: times[OWN], "sternway": times["sternway"]}
    lead = times[OWN].median / times["sternway"].median
    row |= {"times faster": lead, "goal": Goal(f"{goal}x its own", lead / goal)}
    if drop_in := times.get("drop-in"):
        row |= {"drop-in": drop_in, "drop-in, times faster": times[OWN].median / drop_in.median}
    return row


def main() -> None:
    options = harness.parse_options(f"{__doc__} Cases have names like 'Paddle 150, 32, 28, 40'.")
    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(
        options,
        ("torch", "paddlepaddle", "jax", "optax"),
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
    )
    tables: dict[str, list[Row]] = {framework: [] for framework in FRAMEWORKS}
    for case in ctc.TYPICAL_CASES:
        if chosen := [framework for framework in FRAMEWORKS if options.selects(f"{framework} {case}")]:
            batch = ctc_contenders.Batch(case)
            truth = true_answer(batch)
            for framework in chosen:
                tables[framework].append(race(framework, case, batch, truth, options))
    for framework, rows in tables.items():
        notes = "Forward and backward of the mean loss, on one thread. All sides allocate."
        drop_in = " 'drop-in' leaves log_softmax to PyTorch." * (framework == "PyTorch")
        report.table(framework, rows, notes + drop_in)


if __name__ == "__main__":
    main()
