"""The functions in static graphs, where only Paddle's operators can run.

The losses are Paddle's `warpctc` and `warprnnt`, on sternway's libraries. The others are put together so that
they give what the dynamic ones do. A saved program therefore loads without sternway.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

import sternway as sw
from sternway.paddle._private import StaticValue, with_libraries_from
from sternway.warpctc import library_path, rnnt_library_path


def _in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Paddle's CPU kernels lack the half types."""

    def widened(x: Tensor, *options: Any) -> Tensor:
        if not _is_half(x):
            return function(x, *options)
        return function(x.astype("float32"), *options).astype(x.dtype)

    return widened


def _is_half(x: Tensor) -> bool:
    return x.dtype in (paddle.float16, paddle.bfloat16)


def _largest(x: Tensor, axis: Any) -> Tensor:
    largest = paddle.max(x, axis, keepdim=True)
    largest.stop_gradient = True
    return largest


# Paddle's own softmax and log_softmax clip at -64 on the CPU.


@_in_float32
def softmax(x: Tensor, axis: int) -> Tensor:
    weights = paddle.exp(x - _largest(x, axis))
    return weights / weights.sum(axis, keepdim=True)


@_in_float32
def log_softmax(x: Tensor, axis: int) -> Tensor:
    gaps = x - _largest(x, axis)
    return gaps - paddle.log(paddle.exp(gaps).sum(axis, keepdim=True))


def _logsumexp_keeping_axes(x: Tensor, axes: list[int]) -> Tensor:
    if paddle.is_complex(x):
        shift = _largest(paddle.real(x), axes).clip(min=-1e38).astype(x.dtype)
        return paddle.log(paddle.exp(x - shift).sum(axes, keepdim=True)) + shift
    if 0 in x.shape:  # which `max` refuses
        return x.sum(axes, keepdim=True) - float("inf")
    largest = _largest(x, axes)
    shift = paddle.where(paddle.isfinite(largest), largest, paddle.zeros_like(largest))
    # A slice of -inf gets a sum of 1, so that its gradient is 0, and takes its result from `largest`.
    is_masked = largest == -float("inf")
    total = paddle.exp(x - shift).sum(axes, keepdim=True) + is_masked.astype(x.dtype)
    return paddle.log(total) + paddle.where(is_masked, largest, shift)


@_in_float32
def logsumexp(x: Tensor, axis: int | Sequence[int] | None, keepdim: bool) -> Tensor:
    axes = [axis] if isinstance(axis, int) else list(axis or range(x.ndim))
    y = _logsumexp_keeping_axes(x, axes)
    return y if keepdim or x.ndim == 0 else y.squeeze(axes)


@_in_float32
def frame(x: Tensor, length: int, hop: int, axis: int) -> Tensor:
    if axis in (0, -1):
        return paddle.signal.frame(x, length, hop, axis)  # type: ignore[arg-type]
    frames = paddle.signal.frame(paddle.moveaxis(x, axis, 0), length, hop, 0)
    return paddle.moveaxis(frames, [0, 1], [axis % x.ndim, axis % x.ndim + 1])


@_in_float32
def overlap_add(x: Tensor, hop: int, axis: int) -> Tensor:
    if not -x.ndim < axis < x.ndim - 1:
        raise sw.ValueError(f"overlap_add: axis is {axis}, but the signal has {x.ndim - 1} axes")
    if hop <= 0:
        raise sw.ValueError(f"overlap_add: hop_length is {hop}, but must be positive")
    at = axis % (x.ndim - 1)
    frames_axis, length_axis = (at + 1, at) if axis == -1 else (at, at + 1)
    frames = paddle.moveaxis(x, [frames_axis, length_axis], [0, 1])
    signal = (
        paddle.as_complex(_sum_frames(paddle.as_real(frames), hop))
        if paddle.is_complex(x)
        else _sum_frames(frames, hop)
    )
    return paddle.moveaxis(signal, 0, at)


def _sum_frames(frames: Tensor, hop: int) -> Tensor:
    """From [frames, length, ...]. Paddle's own refuses gaps, and here calls any result float32."""
    shape: list[Any] = [n if n >= 0 else paddle.shape(frames)[i] for i, n in enumerate(frames.shape)]
    count, length, *others = shape
    samples = paddle.arange(count, dtype="int64").unsqueeze(1) * hop + paddle.arange(length, dtype="int64")
    zeros = paddle.zeros([(count - 1) * hop + length, *others], frames.dtype)
    return paddle.index_add(zeros, samples.flatten(), 0, frames.flatten(0, 1))


def _open_library(path: str, first_call: Callable[[], object]) -> None:
    """Has Paddle open sternway's library. It opens each once, so the choice holds for the whole process."""
    with_libraries_from(Path(path).parent, first_call)
    maps = Path("/proc/self/maps")
    if maps.exists() and str(Path(path).resolve()) not in maps.read_text():
        warnings.warn(
            f"sternway: Paddle has already loaded its own {Path(path).name}, so static graphs run that one; "
            "start the program with `python -m sternway.warpctc`",
            stacklevel=2,
        )


def _one_label(length_dtype: Any) -> tuple[Tensor, Tensor, Tensor]:
    return paddle.ones([1, 1], "int32"), paddle.ones([1], length_dtype), paddle.ones([1], length_dtype)


@functools.cache
def _open_warpctc() -> None:
    _open_library(
        library_path(), lambda: functional.ctc_loss(paddle.zeros([1, 1, 2], "float32"), *_one_label("int64"))
    )


@functools.cache
def _open_warprnnt() -> None:
    _open_library(
        rnnt_library_path(),
        lambda: functional.rnnt_loss(paddle.zeros([1, 1, 2, 2], "float32"), *_one_label("int32")),
    )


def _integers(values: Any, dtype: Any) -> Tensor:
    return values.astype(dtype) if isinstance(values, StaticValue) else paddle.to_tensor(values, dtype)


def _reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise sw.ValueError(f"{op}: reduction is {reduction!r}, but must be none, sum or mean")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def ctc_loss(
    logits: Tensor, labels: Sequence[Any], blank: int, reduction: str, norm_by_times: bool
) -> Tensor:
    _open_warpctc()
    targets, frames, counts = map(_integers, labels, ("int32", "int64", "int64"))
    scores = logits.astype("float32") if _is_half(logits) else logits
    losses = functional.ctc_loss(
        scores, targets, frames, counts, blank + logits.shape[-1] * (blank < 0), "none"
    )
    if norm_by_times:  # Paddle's own gives NaN for a sequence without frames
        constant = losses.clone()  # `detach` shares memory, which a static graph goes on to overwrite
        constant.stop_gradient = True
        losses = constant + (losses - constant) / frames.clip(1).astype(losses.dtype)
    if reduction == "mean":
        losses = losses / counts.clip(1).astype(losses.dtype)
    return _reduced("ctc_loss", losses, reduction)


def rnnt_loss(
    logits: Tensor, labels: Sequence[Any], blank: int, reduction: str, fastemit_lambda: float
) -> Tensor:
    _open_warprnnt()
    targets, frames, counts = (_integers(values, "int32") for values in labels)
    # The operator takes log-probabilities on the CPU, and is as well served by them on a GPU.
    scores = log_softmax(logits.astype("float32") if _is_half(logits) else logits, -1)
    blank += logits.shape[-1] * (blank < 0)
    losses = functional.rnnt_loss(scores, targets, frames, counts, blank, fastemit_lambda, "none")
    return _reduced("rnnt_loss", losses, reduction)
