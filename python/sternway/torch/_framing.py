"""frame and overlap_add, with the arguments and layouts of `sternway.frame`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sternway as sw
from sternway.torch._batching import shifting_axis
from sternway.torch._bridge import check_input
from sternway.torch._operator import Operator, Spec


def _pair(frames: int, length: int, axis: int, frames_first: bool) -> tuple[int, int]:
    """The two extents that take the signal's place. It is its own inverse."""
    return (length, frames) if axis == -1 and not frames_first else (frames, length)


def _frames_and_length(shape: Sequence[int], axis: int, frames_first: bool) -> tuple[int, int]:
    at = axis % (len(shape) - 1)
    return _pair(shape[at], shape[at + 1], axis, frames_first)


# The two rules for symbolic sizes accept bad arguments, so that the kernel's own check reports them.


def _framed(x: Tensor, length: int, hop: int, axis: int, pad: Sequence[int], frames_first: bool) -> Spec:
    if x.dim() == 0 or min(length, hop) < 1:
        return Spec([], x.dtype)
    at = axis % x.dim()
    frames = max(1 + (x.shape[at] + sum(pad) - length) // hop, 0)
    return Spec([*x.shape[:at], *_pair(frames, length, axis, frames_first), *x.shape[at + 1 :]], x.dtype)


def _signal(x: Tensor, hop: int, axis: int, frames_first: bool) -> Spec:
    if x.dim() < 2 or hop < 1:
        return Spec([], x.dtype)
    at = axis % (x.dim() - 1)
    frames, length = _frames_and_length(x.shape, axis, frames_first)
    samples = (frames - 1) * hop + length if frames > 0 else 0
    return Spec([*x.shape[:at], samples, *x.shape[at + 2 :]], x.dtype)


def _sample_numbers(x: Tensor, frames: int, length: int, hop: int, axis: int, frames_first: bool) -> Tensor:
    """The sample that each place of each frame stands for."""
    numbers = torch.arange(frames, device=x.device)[:, None] * hop + torch.arange(length, device=x.device)
    return numbers.transpose(0, 1) if axis == -1 and not frames_first else numbers


def _portable_frame(
    x: Tensor, length: int, hop: int, axis: int, pad: Sequence[int], frames_first: bool
) -> Tensor:
    at = axis % x.dim()
    padded = torch.nn.functional.pad(x, [0, 0] * (x.dim() - 1 - at) + list(pad)) if any(pad) else x
    numbers = _sample_numbers(x, 1 + (padded.shape[at] - length) // hop, length, hop, axis, frames_first)
    return padded.index_select(at, numbers.flatten()).reshape(
        *x.shape[:at], *numbers.shape, *x.shape[at + 1 :]
    )


def _portable_overlap_add(x: Tensor, hop: int, axis: int, frames_first: bool) -> Tensor:
    at = axis % (x.dim() - 1)
    frames, length = _frames_and_length(x.shape, axis, frames_first)
    terms = x.flatten(at, at + 1)
    numbers = _sample_numbers(x, frames, length, hop, axis, frames_first).reshape(
        -1, *[1] * (terms.dim() - 1 - at)
    )
    zeros = x.new_zeros(*x.shape[:at], (frames - 1) * hop + length, *x.shape[at + 2 :])
    return zeros.scatter_add(at, numbers.expand(terms.shape), terms)


def _frame_grad(y_grad: Any, shape: Sequence[int], *options: Any) -> sw.Tensor:
    length, hop, axis, pad, frames_first, out = options
    signal = sw.empty(shape, y_grad.dtype, device="meta")  # only its shape is used
    return sw.frame_grad(signal, y_grad, length, hop, axis, pad=pad, frames_first=frames_first, out=out)


_FRAMING = "SymInt length, SymInt hop, SymInt axis, SymInt[] pad, bool frames_first"

# All three operators are linear, so each is its own forward derivative.
_frame_backward: Operator = Operator(
    f"frame_backward(Tensor y_grad, SymInt[] shape, {_FRAMING}) -> Tensor",
    _frame_grad,
    lambda y_grad, shape, *_: Spec(shape, y_grad.dtype),
    save=lambda x_grad, y_grad, *options: options,
    backward=lambda upstream, shape, *options: _frame(upstream, *options),
    jvp=lambda tangent, *options: _frame_backward(tangent, *options),
    batched=lambda operator, y_grad, shape, *options: shifting_axis(4)(
        operator, y_grad, [len(y_grad), *shape], *options
    ),
)

_frame: Operator = Operator(
    f"frame(Tensor x, {_FRAMING}) -> Tensor",
    lambda x, length, hop, axis, pad, frames_first, out: sw.frame(
        x, length, hop, axis, pad=pad, frames_first=frames_first, out=out
    ),
    _framed,
    save=lambda y, x, *options: (x.shape, *options),
    backward=_frame_backward,
    jvp=lambda tangent, shape, *options: _frame(tangent, *options),
    batched=shifting_axis(3),
    portable=_portable_frame,
)


def _overlap_add_grad(y_grad: Tensor, shape: Sequence[int], hop: int, axis: int, frames_first: bool) -> Any:
    if 0 in shape:
        return y_grad.new_empty(shape)
    return _frame(y_grad, _frames_and_length(shape, axis, frames_first)[1], hop, axis, [0, 0], frames_first)


_overlap_add: Operator = Operator(
    "overlap_add(Tensor x, SymInt hop, SymInt axis, bool frames_first) -> Tensor",
    lambda x, hop, axis, frames_first, out: sw.overlap_add(x, hop, axis, frames_first=frames_first, out=out),
    _signal,
    save=lambda y, x, *options: (x.shape, *options),
    backward=_overlap_add_grad,
    jvp=lambda tangent, shape, *options: _overlap_add(tangent, *options),
    batched=shifting_axis(2),
    portable=_portable_overlap_add,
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
    """Cuts `axis` into [frames, frame_length]. `pad` adds zeros first.

    Axis -1 gives [..., frame_length, frames] instead, unless `frames_first` is set.
    """
    check_input("frame", "x", x)
    y: Tensor = _frame(x, frame_length, hop_length, axis, list(pad), frames_first)
    return y


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, *, frames_first: bool = False) -> Tensor:
    """Sums frames, laid out as `frame` gives them, into `axis` of a signal."""
    check_input("overlap_add", "x", x)
    y: Tensor = _overlap_add(x, hop_length, axis, frames_first)
    return y
