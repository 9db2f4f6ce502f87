"""The memory-bound operators on one thread, against peers and against a plain copy."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import harness
import ml_dtypes
import numpy as np
import onednn
from harness import Call
from onednn import Array

import sternway as sw

Row = dict[str, object]
Shape = tuple[int, ...]
# A framework's operator: it gets the framework's module and then the inputs.
Function = Callable[..., Any]

# Twice the spacing of the dtype's numbers near the largest result, since some peers truncate.
CAST_TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "int64": 0}
# Sums of a thousand float32 terms, taken in different orders.
TOLERANCE = 2e-5
# Rounding an input near 5 to bfloat16 moves its exponential by 2%; the result is rounded too.
HALF_TOLERANCE = 0.05
HALF_DTYPES = ("bfloat16", "float16")
PYTHON_CALL_GOAL = 2e-6


@dataclasses.dataclass(frozen=True)
class Case:
    """An operator, or with `gradient` the gradient of its only input."""

    name: str
    shapes: Sequence[Shape]
    sternway: Function
    frameworks: dict[str, Function]
    onednn: Callable[..., Call] | None = None
    gradient: Function | None = None
    """sternway's kernel, as a function of the input, the result and the result's gradient."""
    gradient_reads: str = ""
    """Which of 'input' and 'result' that kernel must read, besides the result's gradient."""
    lead_on_pytorch: int | None = None
    """A goal that replaces the common one."""
    tolerance: float = TOLERANCE
    has_half_twins: bool = True


def reduction_cases(shape: Shape, axis: int) -> Iterator[Case]:
    where = f"{list(shape)} axis {axis}"
    softmax = Case(
        f"softmax {where}",
        [shape],
        lambda x: sw.softmax(x, axis),
        {
            "PyTorch": lambda torch, x: torch.softmax(x, axis),
            "JAX": lambda jax, x: jax.nn.softmax(x, axis),
            "Paddle": lambda paddle, x: paddle.nn.functional.softmax(x, axis),
        },
        partial(onednn.softmax, axis=axis),
    )
    yield softmax
    yield dataclasses.replace(
        softmax,
        name=f"softmax_grad {where}",
        onednn=partial(onednn.softmax_grad, axis=axis),
        gradient=lambda x, y, y_grad: sw.softmax_grad(y, y_grad, axis),
        gradient_reads="result",
    )
    logsumexp = Case(
        f"logsumexp {where}",
        [shape],
        lambda x: sw.logsumexp(x, axis),
        {
            "PyTorch": lambda torch, x: torch.logsumexp(x, axis),
            "JAX": lambda jax, x: jax.nn.logsumexp(x, axis),
            "Paddle": lambda paddle, x: paddle.logsumexp(x, axis),
        },
    )
    yield logsumexp
    yield dataclasses.replace(
        logsumexp,
        name=f"logsumexp_grad {where}",
        gradient=lambda x, y, y_grad: sw.logsumexp_grad(x, y, y_grad, axis),
        gradient_reads="input",
    )


def frame_cases(shape: Shape, length: int, hop: int, frames_first: bool) -> Iterator[Case]:
    where = f"{list(shape)} {length}/{hop}" + " frames first" * frames_first

    def arranged(frames: Any) -> Any:
        return frames if frames_first else frames.swapaxes(-1, -2)

    positions = arranged(np.arange(0, shape[-1] - length + 1, hop)[:, None] + np.arange(length))
    frameworks: dict[str, Function] = {
        "PyTorch": lambda torch, x: arranged(x.unfold(-1, length, hop)).contiguous(),
        "JAX": lambda jax, x: x[..., positions],
    }
    if not frames_first:
        frameworks["Paddle"] = lambda paddle, x: paddle.signal.frame(x, length, hop)
    frame = Case(
        f"frame {where}",
        [shape],
        lambda x: sw.frame(x, length, hop, frames_first=frames_first),
        frameworks,
    )
    yield frame
    yield dataclasses.replace(
        frame,
        name=f"frame_grad {where}",
        gradient=lambda x, y, y_grad: sw.frame_grad(x, y_grad, length, hop, frames_first=frames_first),
        lead_on_pytorch=6,
    )


def concat_case(count: int, shape: Shape) -> Case:
    return Case(
        f"concat {count} x {list(shape)} axis -1",
        [shape] * count,
        lambda *xs: sw.concat(xs, -1),
        {
            "PyTorch": lambda torch, *xs: torch.cat(xs, -1),
            "JAX": lambda jax, *xs: jax.numpy.concatenate(xs, -1),
            "Paddle": lambda paddle, *xs: paddle.concat(xs, -1),
        },
        lambda *xs: onednn.concat(xs, -1),
    )


def cast_case(count: int, dtype: str) -> Case:
    half = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}.get(dtype)
    return Case(
        f"cast [{count}] to {dtype}",
        [(count,)],
        lambda x: sw.cast(x, dtype),
        {
            "PyTorch": lambda torch, x: x.to(getattr(torch, dtype)),
            "JAX": lambda jax, x: x.astype(dtype),
            "Paddle": lambda paddle, x: paddle.cast(x, dtype),
        },
        None if half is None else partial(onednn.cast, dtype=half),
        tolerance=CAST_TOLERANCES[dtype],
        has_half_twins=False,
    )


def all_cases() -> Iterator[Case]:
    for shape in ((4096, 1024), (131072, 29), (4099, 1021), (32771, 131)):
        yield from reduction_cases(shape, -1)
    for volume in ((64, 256, 256), (61, 259, 253)):
        yield from reduction_cases(volume, 1)
    for frames_first in (False, True):
        yield from frame_cases((16, 160000), 400, 160, frames_first)
        yield from frame_cases((15, 160001), 401, 157, frames_first)
    yield concat_case(4, (4096, 256))
    yield concat_case(5, (4099, 203))
    yield concat_case(64, (16384, 3))
    for dtype in CAST_TOLERANCES:
        yield cast_case(4 * 2**20, dtype)


# A framework's gradient is timed alone: the forward pass runs once, and its graph is kept.


def with_pytorch(function: Function, inputs: list[Array], out_grad: Array | None) -> Call:
    import torch

    torch.set_num_threads(1)
    xs = [torch.tensor(x, requires_grad=out_grad is not None) for x in inputs]
    if out_grad is None:
        return partial(function, torch, *xs)
    y, y_grad = function(torch, *xs), torch.tensor(out_grad)
    return lambda: torch.autograd.grad(y, xs, y_grad, retain_graph=True)[0]


def with_jax(function: Function, inputs: list[Array], out_grad: Array | None) -> Call:
    import jax

    xs = jax.device_put(inputs)
    forward = jax.jit(partial(function, jax))
    if out_grad is None:
        return lambda: forward(*xs).block_until_ready()
    pull_back, y_grad = jax.vjp(forward, *xs)[1], jax.device_put(out_grad)
    backward = jax.jit(lambda saved, grad: saved(grad)[0])
    return lambda: backward(pull_back, y_grad).block_until_ready()


def with_paddle(function: Function, inputs: list[Array], out_grad: Array | None) -> Call:
    import paddle

    paddle.device.set_device("cpu")
    xs = [paddle.to_tensor(x, stop_gradient=out_grad is None) for x in inputs]
    if out_grad is None:
        return partial(function, paddle, *xs)
    y, y_grad = function(paddle, *xs), paddle.to_tensor(out_grad)
    return lambda: paddle.grad(y, xs, y_grad, retain_graph=True)[0]


FRAMEWORKS = {"PyTorch": with_pytorch, "JAX": with_jax, "Paddle": with_paddle}


def with_sternway(case: Case, inputs: list[Array], out_grad: Array | None, dtype: str) -> Call:
    xs = [sw.cast(x, dtype) for x in inputs]
    if case.gradient is None or out_grad is None:
        return partial(case.sternway, *xs)
    return partial(case.gradient, *xs, case.sternway(*xs), sw.cast(out_grad, dtype))


def with_copy(moved_bytes: int) -> Call:
    """A copy that reads and writes `moved_bytes` in all."""
    source = np.ones(moved_bytes // 2, np.uint8)
    return partial(np.copyto, np.ones_like(source), source)


def as_floats(result: Any) -> Array:
    if isinstance(result, sw.Tensor):
        result = sw.cast(result, "float32")
    elif hasattr(result, "float"):  # PyTorch and Paddle, which have no NumPy form of bfloat16
        result = result.float().numpy()
    return np.asarray(result).astype(np.float32)


def race(case: Case, options: harness.Options) -> tuple[Row, Row | None]:
    """The row against the peers, and the row of the half-precision twins."""
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in case.shapes]
    result = np.asarray(case.sternway(*inputs))
    out_grad = None if case.gradient is None else random.standard_normal(result.shape, np.float32)
    sizes = {"input": sum(x.nbytes for x in inputs), "result": result.nbytes, "": 0}

    peers = {name: FRAMEWORKS[name](function, inputs, out_grad) for name, function in case.frameworks.items()}
    if case.onednn is not None and onednn.version() is not None:
        peers["oneDNN"] = case.onednn(*inputs, *([] if out_grad is None else [out_grad]))
    twins = HALF_DTYPES if case.has_half_twins else ()
    calls = {
        "sternway": with_sternway(case, inputs, out_grad, "float32"),
        "copy": with_copy(sizes["input"] + sizes["result"] + sizes[case.gradient_reads]),
        **peers,
        **{dtype: with_sternway(case, inputs, out_grad, dtype) for dtype in twins},
    }

    def check(results: dict[str, Any]) -> None:
        ours = as_floats(results["sternway"])
        for name in (*peers, *twins):
            tolerance = HALF_TOLERANCE if name in twins else case.tolerance
            harness.require_close(f"{case.name}: {name}", as_floats(results[name]), ours, tolerance)

    times = harness.measure(calls, options, check)
    relative = {name: timing.median / times["sternway"].median for name, timing in times.items()}
    lead, copies = min(relative[name] for name in peers), 1 / relative["copy"]
    if case.lead_on_pytorch is None:
        fast = lead >= 2 or copies <= 1.3
    else:
        fast = relative["PyTorch"] >= case.lead_on_pytorch
    row: Row = {
        "case": case.name,
        **{name: times.get(name) for name in ("sternway", *FRAMEWORKS, "oneDNN", "copy")},
        "times faster": lead,
        "copies": copies,
        "goal": harness.verdict(fast and lead >= 1),
    }
    if not twins:
        return row, None
    return row, {
        "case": case.name,
        "float32": times["sternway"],
        **{dtype: times[dtype] for dtype in twins},
        "goal": harness.verdict(all(relative[dtype] <= 1 for dtype in twins)),
    }


def tiny_call_row(name: str, options: harness.Options) -> Row:
    import torch

    x = np.linspace(-1, 1, 8, dtype=np.float32)
    function, peer = getattr(sw, name), getattr(torch, name)
    calls: dict[str, Call] = {
        "sternway": partial(function, x, -1),
        "with out=": partial(function, x, -1, out=np.empty_like(np.asarray(function(x, -1)))),
        "PyTorch on its own tensor": partial(peer, torch.tensor(x), -1),
    }

    def check(results: dict[str, Any]) -> None:
        *ours, expected = map(as_floats, results.values())
        for result in ours:
            harness.require_close(f"tiny {name}", result, expected, TOLERANCE)

    times = harness.measure(calls, options, check)
    met = harness.verdict(times["sternway"].median < PYTHON_CALL_GOAL)
    return {"case": f"tiny {name}", **times, "goal": met}


def main() -> None:
    options = harness.parse_options(__doc__)
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")  # or JAX's int64 would have 32 bits
    harness.limit_threads(1)
    sw.set_num_threads(1)
    report = harness.Report(
        options,
        ("torch", "jax", "paddlepaddle"),
        instruction_set=sw.instruction_set(),
        sternway=sw.__version__,
        oneDNN=onednn.version() or "2 is not installed",
    )
    races = [race(case, options) for case in all_cases() if options.selects(case.name)]
    report.table(
        "float32 on one thread. oneDNN and the copy write into reused buffers; the others allocate.\n"
        "The copy moves as many bytes as the operator must read and write. The goal is to be twice as\n"
        "fast as the fastest peer or within 1.3 copies (frame_grad: 6 times PyTorch), and never slower.",
        (row for row, _ in races),
    )
    report.table(
        "sternway in half precision. The goal is to be no slower than in float32.",
        (row for _, row in races if row is not None),
    )
    report.table(
        f"A call from Python on a NumPy array of 8 floats. The goal is {PYTHON_CALL_GOAL * 1e6:g} us.",
        (
            tiny_call_row(name, options)
            for name in ("softmax", "logsumexp")
            if options.selects(f"tiny {name}")
        ),
    )


if __name__ == "__main__":
    main()
