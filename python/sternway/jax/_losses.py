"""optax's `ctc_loss`, and the RNN-T loss in its manner."""

import functools

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

import sternway as sw
from sternway.jax._bridge import Arrays, apply, shard_by_batch, with_saved_gradients


@custom_vmap
def _anywhere(flags: jax.Array) -> jax.Array:
    """`any`, over the axes of `vmap` too. A `cond` on a mapped value would run both its branches."""
    return jnp.any(flags)


_anywhere.def_vmap(lambda _size, _mapped, flags: (_anywhere(flags), False))


def _evaluate(
    operator: str,
    blank: int,
    logits: jax.Array,
    padded: jax.Array,
    labels: jax.Array,
    label_lengths: jax.Array,
    *,
    grad: bool,
) -> Arrays:
    """The loss, and its gradient if asked for. optax skips padded frames wherever they are, and the kernel
    needs them at the end."""
    lengths = jnp.sum(~padded, axis=1, dtype=jnp.int32)
    layout = {"batch_first": True} if operator == "ctc_loss" else {}

    def in_order(scores: jax.Array) -> Arrays:
        shapes = [(), scores.shape[1:]] if grad else [()]
        return apply(
            f"{operator}_and_grad" if grad else operator,
            [scores, labels, lengths, label_lengths],
            [(shape, scores.dtype) for shape in shapes],
            blank=blank,
            **layout,
        )

    def reordered(scores: jax.Array) -> Arrays:
        order = jnp.expand_dims(jnp.argsort(padded, axis=1, stable=True), range(2, scores.ndim))
        loss, *grads = in_order(jnp.take_along_axis(scores, order, axis=1))
        return [loss, *(jnp.take_along_axis(g, jnp.argsort(order, axis=1), axis=1) for g in grads)]

    has_gaps = _anywhere(padded[:, :-1] & ~padded[:, 1:])
    results: Arrays = jax.lax.cond(has_gaps, reordered, in_order, logits)
    return results


@functools.partial(jax.jit, static_argnums=(0, 1))
def _loss(
    operator: str,
    blank: int,
    logits: jax.Array,
    logit_paddings: jax.Array,
    labels: jax.Array,
    label_paddings: jax.Array,
    log_epsilon: ArrayLike | None = None,
) -> jax.Array:
    """The loss of each sequence. With `log_epsilon`, minus that replaces an infinite one."""
    evaluate = functools.partial(_evaluate, operator, blank)

    def loss_and_gradient(*inputs: jax.Array) -> tuple[Arrays, list[Arrays]]:
        loss, gradient = evaluate(*inputs, grad=True)
        return [loss], [[gradient]]

    inputs = [
        # A half-precision gradient must not be rounded before the loss scale has been applied to it.
        logits.astype(jnp.promote_types(logits.dtype, jnp.float32)),
        logit_paddings != 0,
        labels.astype(jnp.int64 if labels.dtype.itemsize == 8 else jnp.int32),
        jnp.sum(label_paddings == 0, axis=1, dtype=jnp.int32),
    ]
    function = with_saved_gradients(functools.partial(evaluate, grad=False), loss_and_gradient)
    (loss,) = function(*shard_by_batch(inputs))
    if log_epsilon is None:
        return loss
    return jnp.where(loss == jnp.inf, -jnp.asarray(log_epsilon, loss.dtype), loss)


def _check_shape(op: str, name: str, array: jax.Array, fits: bool, rule: str) -> None:
    if not fits:
        raise sw.ValueError(f"{op}: {name} has shape {list(array.shape)}, but must be {rule}")


def _check_batch(
    op: str, blank: int, x: jax.Array, x_paddings: jax.Array, y: jax.Array, y_paddings: jax.Array
) -> None:
    """Checks the other arguments against logits `x` of shape [B, T, ..., V]."""
    batch, frames, *_, classes = x.shape
    _check_shape(
        op, "logit_paddings", x_paddings, x_paddings.shape == (batch, frames), f"[{batch}, {frames}]"
    )
    _check_shape(op, "labels", y, y.ndim == 2 and y.shape[0] == batch, f"[{batch}, L]")
    _check_shape(op, "label_paddings", y_paddings, y_paddings.shape == y.shape, str(list(y.shape)))
    if not -classes <= blank < classes:
        raise sw.ValueError(
            f"{op}: blank_id is {blank}, but logits has {classes} classes; "
            f"it must be in [{-classes}, {classes})"
        )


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
    _check_shape("ctc_loss", "logits", x, x.ndim == 3, "[B, T, V]")
    _check_batch("ctc_loss", blank_id, x, x_paddings, y, y_paddings)
    loss: jax.Array = _loss("ctc_loss", int(blank_id), x, x_paddings, y, y_paddings, log_epsilon)
    return loss


def rnnt_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
) -> jax.Array:
    """The RNN-T loss of each sequence, [B].

    `logits` is [B, T, L+1, V], and the other arguments are as for `ctc_loss`. A sequence with no path has
    loss +inf and gradient 0.
    """
    x, x_paddings, y, y_paddings = map(jnp.asarray, (logits, logit_paddings, labels, label_paddings))
    _check_shape("rnnt_loss", "logits", x, x.ndim == 4, "[B, T, L+1, V]")
    _check_batch("rnnt_loss", blank_id, x, x_paddings, y, y_paddings)
    rule = f"[B, T, {y.shape[1] + 1}, V], since labels has shape {list(y.shape)}"
    _check_shape("rnnt_loss", "logits", x, x.shape[2] == y.shape[1] + 1, rule)
    loss: jax.Array = _loss("rnnt_loss", int(blank_id), x, x_paddings, y, y_paddings)
    return loss
