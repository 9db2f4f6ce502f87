"""optax's `ctc_loss` on sternway's kernels, which XLA calls on its own buffers."""

import contextlib
import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

import sternway as sw
from sternway import _core

__all__ = ["ctc_loss"]

# The loss, and its gradient if that was asked for.
_Results = tuple[jax.Array, ...]

_DLPACK_CPU = 1
_HUGE_PAGE = 2 << 20
_madvise = ctypes.CDLL(None).madvise


def _ask_for_huge_pages(buffer: Any) -> None:
    """XLA maps a large result afresh on each call, and small pages cost more than the arithmetic."""
    array = np.asarray(buffer)
    if sys.platform == "linux" and array.nbytes >= 2 * _HUGE_PAGE:
        skipped = -array.ctypes.data % _HUGE_PAGE
        length = (array.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        _madvise(ctypes.c_void_p(array.ctypes.data + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


def _kernel(context: Any, out: tuple[Any, ...], *inputs: Any, blank: int) -> None:
    kind, index = inputs[0].__dlpack_device__()
    if kind == _DLPACK_CPU:
        _ask_for_huge_pages(out[-1])
    with (
        contextlib.nullcontext()
        if kind == _DLPACK_CPU
        else _core._hosted(f"cuda:{index}", context.stream, None)
    ):
        if len(out) == 1:
            sw.ctc_loss(*inputs, blank=blank, batch_first=True, out=out[0])
        else:
            sw.ctc_loss_and_grad(*inputs, blank=blank, batch_first=True, out=(out[0], out[1]))


def _skipping_padding(run: Callable[[jax.Array], _Results], logits: jax.Array, padded: jax.Array) -> _Results:
    """optax skips padded frames wherever they are. The kernel needs them at the end."""

    def reordered(scores: jax.Array) -> _Results:
        order = jnp.argsort(padded, axis=1, stable=True)[..., None]
        loss, *grads = run(jnp.take_along_axis(scores, order, axis=1))
        return loss, *(jnp.take_along_axis(g, jnp.argsort(order, axis=1), axis=1) for g in grads)

    has_gaps = jnp.any(padded[:, :-1] & ~padded[:, 1:])
    results: _Results = jax.lax.cond(has_gaps, reordered, run, logits)
    return results


@functools.cache
def _operation(blank: int, with_grad: bool) -> Callable[..., _Results]:
    @custom_vmap
    def operation(
        logits: jax.Array, padded: jax.Array, labels: jax.Array, label_lengths: jax.Array
    ) -> _Results:
        shapes = (logits.shape[:1], logits.shape) if with_grad else (logits.shape[:1],)
        callback: Callable[..., _Results] = buffer_callback(
            functools.partial(_kernel, blank=blank),
            tuple(jax.ShapeDtypeStruct(shape, logits.dtype) for shape in shapes),  # type: ignore[no-untyped-call]
        )
        lengths = jnp.sum(~padded, axis=1, dtype=jnp.int32)
        return _skipping_padding(lambda x: callback(x, labels, lengths, label_lengths), logits, padded)

    @operation.def_vmap
    def as_one_batch(size: int, mapped: list[bool], *inputs: jax.Array) -> tuple[_Results, Any]:
        stacked = [
            x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
            for x, is_mapped in zip(inputs, mapped, strict=True)
        ]
        batch = stacked[0].shape[1]
        results = operation(*(jax.lax.collapse(x, 0, 2) for x in stacked))
        return tuple(y.reshape(size, batch, *y.shape[1:]) for y in results), (True,) * len(results)

    return operation


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loss(blank: int, *inputs: jax.Array) -> jax.Array:
    return _operation(blank, False)(*inputs)[0]


@_loss.defjvp
def _loss_jvp(
    blank: int, inputs: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    # Transposed, this scales the saved gradient, which XLA fuses into whatever comes next.
    loss, grad = _operation(blank, True)(*inputs)
    return loss, jnp.sum(grad * tangents[0], axis=(1, 2))


@functools.partial(jax.jit, static_argnums=0)
def _ctc_loss(
    blank: int,
    logits: jax.Array,
    logit_paddings: jax.Array,
    labels: jax.Array,
    label_paddings: jax.Array,
    log_epsilon: jax.Array,
) -> jax.Array:
    # A half-precision gradient must not be rounded before the loss scale has been applied to it.
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    label_lengths = jnp.sum(label_paddings == 0, axis=1, dtype=jnp.int32)
    if labels.dtype != jnp.int64:
        labels = labels.astype(jnp.int32)
    loss = _loss(blank, logits, logit_paddings != 0, labels, label_lengths)
    return jnp.where(loss == jnp.inf, -log_epsilon.astype(loss.dtype), loss)


def _check_shape(name: str, array: jax.Array, fits: bool, rule: str) -> None:
    if not fits:
        raise sw.ValueError(f"ctc_loss: {name} has shape {list(array.shape)}, but must be {rule}")


def ctc_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> jax.Array:
    """`optax.ctc_loss`: the loss of each sequence, [B].

    `logits` is [B, T, V] and `labels` is [B, L]. The paddings, [B, T] and [B, L], are 1 where a
    position is to be ignored; labels must be padded at the end. A target that cannot fit has loss
    `-log_epsilon` and gradient 0.
    """
    x, x_paddings, y, y_paddings = map(jnp.asarray, (logits, logit_paddings, labels, label_paddings))
    _check_shape("logits", x, x.ndim == 3, "[B, T, V]")
    batch, frames, classes = x.shape
    _check_shape("logit_paddings", x_paddings, x_paddings.shape == (batch, frames), f"[{batch}, {frames}]")
    _check_shape("labels", y, y.ndim == 2 and y.shape[0] == batch, f"[{batch}, L]")
    _check_shape("label_paddings", y_paddings, y_paddings.shape == y.shape, str(list(y.shape)))
    if not -classes <= blank_id < classes:
        raise sw.ValueError(
            f"ctc_loss: blank_id is {blank_id}, but logits has {classes} classes; "
            f"it must be in [{-classes}, {classes})"
        )
    loss: jax.Array = _ctc_loss(int(blank_id), x, x_paddings, y, y_paddings, log_epsilon)
    return loss
