"""frame and overlap_add, with the arguments and layouts of `sternway.frame`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import sternway as sw
from sternway.torch._bridge import check_input
from sternway.torch._operator import Operator, Spec

# The two rules for symbolic sizes accept bad arguments, so that the kernel's own check reports them.


def _framed(x: Tensor, length: int, hop: int, axis: int, pad: Sequence[int], frames_first: bool) -> Spec:
    if x.dim() == 0 or min(length, hop) < 1:
        return Spec([], x.dtype)
    frames = max(1 + (x.shape[0 if axis == 0 else -1] + sum(pad) - length) // hop, 0)
    if axis == 0:
        return Spec([frames, length, *x.shape[1:]], x.dtype)
    return Spec([*x.shape[:-1], *((frames, length) if frames_first else (length, frames))], x.dtype)


def _frames_and_length(shape: Sequence[int], axis: int, frames_first: bool) -> tuple[int, int]:
    if axis == 0:
        return shape[0], shape[1]
    return (shape[-2], shape[-1]) if frames_first else (shape[-1], shape[-2])


def _signal(x: Tensor, hop: int, axis: int, frames_first: bool) -> Spec:
    if x.dim() < 2 or hop < 1:
        return Spec([], x.dtype)
    frames, length = _frames_and_length(x.shape, axis, frames_first)
    samples = (frames - 1) * hop + length if frames > 0 else 0
    return Spec([samples, *x.shape[2:]] if axis == 0 else [*x.shape[:-2], samples], x.dtype)


def _frame_grad(y_grad: Any, shape: Sequence[int], *options: Any) -> sw.Tensor:
    length, hop, axis, pad, frames_first, out = options
    signal = sw.empty(shape, y_grad.dtype, device="meta")  # only its shape is used
    return sw.frame_grad(signal, y_grad, length, hop, axis, pad=pad, frames_first=frames_first, out=out)


_FRAMING = "SymInt length, SymInt hop, SymInt axis, SymInt[] pad, bool frames_first"

_frame = Operator(
    f"frame(Tensor x, {_FRAMING}) -> Tensor",
    lambda x, length, hop, axis, pad, frames_first, out: sw.frame(
        x, length, hop, axis, pad=pad, frames_first=frames_first, out=out
    ),
    _framed,
    save=lambda y, x, *options: (x.shape, *options),
    backward=Operator(
        f"frame_backward(Tensor y_grad, SymInt[] shape, {_FRAMING}) -> Tensor",
        _frame_grad,
        lambda y_grad, shape, *_: Spec(shape, y_grad.dtype),
    ),
)


def _overlap_add_grad(y_grad: Tensor, shape: Sequence[int], hop: int, axis: int, frames_first: bool) -> Any:
    if 0 in shape:
        return y_grad.new_empty(shape)
    return _frame(y_grad, _frames_and_length(shape, axis, frames_first)[1], hop, axis, [0, 0], frames_first)


_overlap_add = Operator(
    "overlap_add(Tensor x, SymInt hop, SymInt axis, bool frames_first) -> Tensor",
    lambda x, hop, axis, frames_first, out: sw.overlap_add(x, hop, axis, frames_first=frames_first, out=out),
    _signal,
    save=lambda y, x, *options: (x.shape, *options),
    backward=_overlap_add_grad,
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
    y: Tensor = _frame(x, frame_length, hop_length, axis, list(pad), frames_first)
    return y


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, *, frames_first: bool = False) -> Tensor:
    """Sums frames, laid out as `frame` gives them, into a signal."""
    check_input("overlap_add", "x", x)
    y: Tensor = _overlap_add(x, hop_length, axis, frames_first)
    return y
