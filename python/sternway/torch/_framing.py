"""frame and overlap_add, with the arguments and layouts of `sternway.frame`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import sternway as sw
from sternway.torch._autograd import gradient_operator, operator
from sternway.torch._bridge import check_input, run

# The two shape rules accept bad arguments, so that the kernel's own check reports them.


def _framed_shape(
    x: Tensor, length: int, hop: int, axis: int, pad: Sequence[int], frames_first: bool
) -> list[int]:
    if x.dim() == 0 or min(length, hop) < 1:
        return []
    frames = max(1 + (x.shape[0 if axis == 0 else -1] + sum(pad) - length) // hop, 0)
    if axis == 0:
        return [frames, length, *x.shape[1:]]
    return [*x.shape[:-1], *((frames, length) if frames_first else (length, frames))]


def _frames_and_length(x: Tensor, axis: int, frames_first: bool) -> tuple[int, int]:
    if axis == 0:
        return x.shape[0], x.shape[1]
    return (x.shape[-2], x.shape[-1]) if frames_first else (x.shape[-1], x.shape[-2])


def _signal_shape(x: Tensor, hop: int, axis: int, frames_first: bool) -> list[int]:
    if x.dim() < 2 or hop < 1:
        return []
    frames, length = _frames_and_length(x, axis, frames_first)
    samples = (frames - 1) * hop + length if frames > 0 else 0
    return [samples, *x.shape[2:]] if axis == 0 else [*x.shape[:-2], samples]


def _run_frame(x: Tensor, length: int, hop: int, axis: int, pad: Sequence[int], frames_first: bool) -> Tensor:
    shape = _framed_shape(x, length, hop, axis, pad, frames_first)
    return run(sw.frame, (x,), shape, length, hop, axis, pad=tuple(pad), frames_first=frames_first)


def _run_frame_grad(
    y_grad: Tensor,
    shape: Sequence[int],
    length: int,
    hop: int,
    axis: int,
    pad: Sequence[int],
    frames_first: bool,
) -> Tensor:
    signal = y_grad.new_empty(()).expand(shape)  # only its shape is used
    options = {"pad": tuple(pad), "frames_first": frames_first}
    return run(sw.frame_grad, (signal, y_grad), shape, length, hop, axis, **options)


_frame_grad = gradient_operator(
    "frame_backward", _run_frame_grad, lambda y_grad, shape, *_: y_grad.new_empty(shape)
)


def _save_for_frame(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = (list(inputs[0].shape), *inputs[1:])


_frame = operator(
    "frame",
    _run_frame,
    lambda x, *options: x.new_empty(_framed_shape(x, *options)),
    _save_for_frame,
    lambda ctx, y_grad: (_frame_grad(y_grad, *ctx.arguments), *[None] * 5),
)


def _run_overlap_add(x: Tensor, hop: int, axis: int, frames_first: bool) -> Tensor:
    shape = _signal_shape(x, hop, axis, frames_first)
    return run(sw.overlap_add, (x,), shape, hop, axis, frames_first=frames_first)


def _save_for_overlap_add(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, hop, axis, frames_first = inputs
    ctx.shape = x.shape
    ctx.arguments = (_frames_and_length(x, axis, frames_first)[1], hop, axis, [0, 0], frames_first)


def _overlap_add_backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
    x_grad = y_grad.new_empty(ctx.shape) if 0 in ctx.shape else _frame(y_grad, *ctx.arguments)
    return x_grad, None, None, None


_overlap_add = operator(
    "overlap_add",
    _run_overlap_add,
    lambda x, *options: x.new_empty(_signal_shape(x, *options)),
    _save_for_overlap_add,
    _overlap_add_backward,
)


def frame(
    x: Tensor,
    frame_length: int,
    hop_length: int,
    axis: int = -1,
    *,
    pad: tuple[int, int] = (0, 0),
    frames_first: bool = False,
) -> Tensor:
    """Cuts [..., N] into [..., frame_length, frames], or with axis 0 into [frames, frame_length, ...].

    `frames_first` gives [..., frames, frame_length], like `Tensor.unfold`. `pad` adds zeros.
    """
    check_input("frame", "x", x)
    return _frame(x, frame_length, hop_length, axis, list(pad), frames_first)


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, *, frames_first: bool = False) -> Tensor:
    """Sums frames, laid out as `frame` gives them, into a signal."""
    check_input("overlap_add", "x", x)
    return _overlap_add(x, hop_length, axis, frames_first)
