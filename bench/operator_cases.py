"""The memory-bound operators, each written for sternway and for every peer that has it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onednn
from harness import Call

import sternway as sw

Shape = tuple[int, ...]
# A framework's operator: it gets the framework's module and then the inputs.
Function = Callable[..., Any]

# Twice the spacing of the dtype's numbers near the largest result, since some peers truncate.
CAST_TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "int64": 0}
# Sums of a thousand float32 terms, taken in different orders.
TOLERANCE = 2e-5


@dataclasses.dataclass(frozen=True)
class Case:
    """An operator, or with `gradient` the gradient of its only input."""

    operator: str
    where: str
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
    dtypes: Sequence[str] = ("float32", "bfloat16", "float16")
    float32_inputs: Sequence[int] = ()
    """The inputs that stay float32 beside half-precision ones."""

    @property
    def name(self) -> str:
        return f"{self.operator} {self.where}"

    def grad(self, gradient: Function, **changes: Any) -> Case:
        return dataclasses.replace(self, operator=f"{self.operator}_grad", gradient=gradient, **changes)


def softmax_cases(operator: str, shape: Shape, axis: int) -> tuple[Case, Case]:
    """`operator` is 'softmax' or 'log_softmax'."""
    forward, backward = getattr(sw, operator), getattr(sw, f"{operator}_grad")
    kind = operator.replace("_", "")
    case = Case(
        operator,
        f"{list(shape)} axis {axis}",
        [shape],
        lambda x: forward(x, axis),
        {
            "PyTorch": lambda torch, x: getattr(torch, operator)(x, axis),
            "JAX": lambda jax, x: getattr(jax.nn, operator)(x, axis),
            "Paddle": lambda paddle, x: getattr(paddle.nn.functional, operator)(x, axis),
        },
        partial(onednn.softmax, axis=axis, kind=kind),
    )
    return case, case.grad(
        lambda x, y, y_grad: backward(y, y_grad, axis),
        gradient_reads="result",
        onednn=partial(onednn.softmax_grad, axis=axis, kind=kind),
    )


def logsumexp_cases(shape: Shape, axis: int) -> tuple[Case, Case]:
    case = Case(
        "logsumexp",
        f"{list(shape)} axis {axis}",
        [shape],
        lambda x: sw.logsumexp(x, axis),
        {
            "PyTorch": lambda torch, x: torch.logsumexp(x, axis),
            "JAX": lambda jax, x: jax.nn.logsumexp(x, axis),
            "Paddle": lambda paddle, x: paddle.logsumexp(x, axis),
        },
    )
    return case, case.grad(lambda x, y, y_grad: sw.logsumexp_grad(x, y, y_grad, axis), gradient_reads="input")


def reduction_cases(shape: Shape, axis: int) -> Iterator[Case]:
    yield from softmax_cases("softmax", shape, axis)
    yield from softmax_cases("log_softmax", shape, axis)
    yield from logsumexp_cases(shape, axis)


def frame_cases(shape: Shape, length: int, hop: int, frames_first: bool) -> Iterator[Case]:
    """frame, frame_grad, and the overlap_add that gives a signal of that shape."""
    where = f"{list(shape)} {length}/{hop}" + " frames first" * frames_first

    def arranged(frames: Any) -> Any:
        return frames if frames_first else frames.swapaxes(-1, -2)

    starts = np.arange(0, shape[-1] - length + 1, hop)
    positions, samples = arranged(starts[:, None] + np.arange(length)), int(starts[-1]) + length

    def gather(jax: Any, x: Any) -> Any:
        return x[..., positions]

    framings: dict[str, Function] = {
        "PyTorch": lambda torch, x: arranged(x.unfold(-1, length, hop)).contiguous(),
        "JAX": gather,
    }
    additions: dict[str, Function] = {
        # The kernel behind torch.istft.
        "PyTorch": lambda torch, x: torch.ops.aten.unfold_backward(
            arranged(x), [len(x), samples], 1, length, hop
        ),
        "JAX": lambda jax, x: jax.numpy.zeros((len(x), samples), x.dtype).at[:, positions].add(x),
    }
    if not frames_first:
        framings["Paddle"] = lambda paddle, x: paddle.signal.frame(x, length, hop)
        additions["Paddle"] = lambda paddle, x: paddle.signal.overlap_add(x, hop)

    layout = {"frames_first": frames_first}
    frame = Case("frame", where, [shape], lambda x: sw.frame(x, length, hop, **layout), framings)
    yield frame
    yield frame.grad(lambda x, y, y_grad: sw.frame_grad(x, y_grad, length, hop, **layout), lead_on_pytorch=6)
    frames = (shape[0], *positions.shape)
    yield Case("overlap_add", where, [frames], lambda x: sw.overlap_add(x, hop, **layout), additions)


def joining_cases(count: int, shape: Shape) -> Iterator[Case]:
    """concat, split and concat_grad. The pieces must be dense, so PyTorch's views would not do."""
    where = f"{count} x {list(shape)} axis -1"
    yield Case(
        "concat",
        where,
        [shape] * count,
        lambda *xs: sw.concat(xs, -1),
        {
            "PyTorch": lambda torch, *xs: torch.cat(xs, -1),
            "JAX": lambda jax, *xs: jax.numpy.concatenate(xs, -1),
            "Paddle": lambda paddle, *xs: paddle.concat(xs, -1),
        },
        lambda *xs: onednn.concat(xs, -1),
    )
    split = Case(
        "split",
        where,
        [(*shape[:-1], count * shape[-1])],
        lambda x: sw.split(x, count, -1),
        {
            "PyTorch": lambda torch, x: torch.split_copy(x, shape[-1], -1),
            "JAX": lambda jax, x: jax.numpy.split(x, count, -1),
            "Paddle": lambda paddle, x: [piece.contiguous() for piece in paddle.split(x, count, -1)],
        },
    )
    yield split

    # concat_grad reads only the shapes and dtypes of the inputs, so these are never touched.
    pieces = {dtype: [sw.empty(shape, dtype)] * count for dtype in split.dtypes}
    yield dataclasses.replace(
        split, operator="concat_grad", sternway=lambda x: sw.concat_grad(pieces[x.dtype], x, -1)
    )


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def cast_case(count: int, target: str, dtypes: Sequence[str] = ("float32",)) -> Case:
    return Case(
        "cast",
        f"[{count}] to {target}",
        [(count,)],
        lambda x: sw.cast(x, target),
        {
            "PyTorch": lambda torch, x: x.to(getattr(torch, target)),
            "JAX": lambda jax, x: x.astype(target),
            "Paddle": lambda paddle, x: paddle.cast(x, target),
        },
        None if target == "int64" else partial(onednn.cast, dtype=numpy_dtype(target)),
        tolerance=CAST_TOLERANCES[target],
        dtypes=dtypes,
    )


def assign_case(shape: Shape) -> Case:
    return Case(
        "assign",
        str(list(shape)),
        [shape],
        sw.assign,
        {
            "PyTorch": lambda torch, x: x.clone(),
            "JAX": lambda jax, x: jax.numpy.copy(x),
            "Paddle": lambda paddle, x: paddle.assign(x),
        },
        lambda x: onednn.cast(x, x.dtype),
    )


def ctc_loss_grad_case(shape: Shape) -> Case:
    """The frameworks have no such operator: their CTC scales its saved gradient with a product."""
    return Case(
        "ctc_loss_grad",
        str(list(shape)),
        [shape, (shape[1],)],
        sw.ctc_loss_grad,
        {
            "PyTorch": lambda torch, x, scale: x * scale.to(x.dtype)[:, None],
            "JAX": lambda jax, x, scale: x * scale.astype(x.dtype)[:, None],
            "Paddle": lambda paddle, x, scale: x * scale.astype(x.dtype)[:, None],
        },
        float32_inputs=[1],
    )


def main_cases() -> Iterator[Case]:
    """One shape for each operator."""
    yield from reduction_cases((4096, 1024), -1)
    yield from frame_cases((16, 160000), 400, 160, frames_first=False)
    yield from joining_cases(4, (4096, 256))
    yield cast_case(4 * 2**20, "float16", ("float32", "bfloat16"))
    yield assign_case((4096, 1024))
    yield ctc_loss_grad_case((150, 32, 1024))


def further_cases() -> Iterator[Case]:
    """Shapes that take other paths through the kernels."""
    yield from reduction_cases((131072, 29), -1)
    yield from softmax_cases("softmax", (131072, 32), -1)
    yield from logsumexp_cases((131072, 32), -1)
    yield from reduction_cases((64, 256, 256), 1)
    yield from frame_cases((16, 160000), 400, 160, frames_first=True)
    yield from joining_cases(64, (16384, 3))
    yield from joining_cases(64, (16384, 6))
    yield cast_case(4 * 2**20, "bfloat16")
    yield cast_case(4 * 2**20, "int64")
    yield ctc_loss_grad_case((1000, 128, 29))


def odd_cases() -> Iterator[Case]:
    """Widths that are no multiple of the vector."""
    for shape, axis in (((4099, 1021), -1), ((32771, 131), -1), ((61, 259, 253), 1)):
        yield from softmax_cases("softmax", shape, axis)
        yield from logsumexp_cases(shape, axis)
    yield from softmax_cases("log_softmax", (4099, 1021), -1)
    for frames_first in (False, True):
        framing = frame_cases((15, 160001), 401, 157, frames_first)
        yield from (case for case in framing if case.operator != "overlap_add")
    yield from (case for case in joining_cases(5, (4099, 203)) if case.operator != "concat_grad")
