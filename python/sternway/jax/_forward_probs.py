"""optax's `ctc_loss_with_forward_probs`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from sternway.jax._losses import ctc_loss

States = tuple[jax.Array, jax.Array]


@functools.partial(jax.jit, static_argnums=0)
def _log_alphas(
    blank: int, logits: jax.Array, paddings: jax.Array, labels: jax.Array, log_zero: jax.Array
) -> States:
    """The forward recursion in log space: [T, B, L+1] for the blank states, and [T, B, L] for the labels."""
    padded = (paddings != 0)[..., None]
    log_probs = jax.nn.log_softmax(jnp.where(padded, 0, logits).astype(log_zero.dtype))
    of_labels = jnp.take_along_axis(log_probs, labels[:, None, :].astype(jnp.int32), axis=2, mode="clip")
    # A path cannot go straight from a label to an equal one.
    skip_cost = jnp.where(labels == jnp.roll(labels, 1, axis=1), log_zero, 0)

    def on_the_left(label_states: jax.Array) -> jax.Array:
        return jnp.pad(label_states, ((0, 0), (1, 0)), constant_values=-jnp.inf)

    def advance(before: States, frame: tuple[jax.Array, ...]) -> tuple[States, States]:
        (blanks, spelled), (of_blank, of_label, is_padding) = before, frame
        left = on_the_left(spelled)
        entering = jnp.logaddexp(blanks[:, :-1], left[:, :-1] + skip_cost)
        after = (
            jnp.where(is_padding, blanks, jnp.logaddexp(blanks, left) + of_blank),
            jnp.where(is_padding, spelled, jnp.logaddexp(spelled, entering) + of_label),
        )
        return after, after

    unreached = jnp.full(labels.shape, log_zero)
    start = (jnp.pad(unreached, ((0, 0), (1, 0))), unreached)
    frames: Any = tuple(x.swapaxes(0, 1) for x in (log_probs[..., blank, None], of_labels, padded))
    history: States
    last, history = jax.lax.scan(advance, start, frames)
    blanks, spelled = history
    # As in optax, the last frame's blanks also take in the paths that end on the label before them.
    blanks = blanks.at[-1:].set(jnp.logaddexp(last[0], on_the_left(last[1])))
    return jnp.minimum(blanks, 0), jnp.minimum(spelled, 0)


def ctc_loss_with_forward_probs(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`optax.ctc_loss_with_forward_probs`: `ctc_loss`, and the log-alphas of the blanks and of the labels.

    They are [T, B, L+1] and [T, B, L], and a state that no path reaches is near `log_epsilon` or below. The
    kernels never hold them in this form, so JAX computes them, and under `jit` only if they are used.
    """
    loss = ctc_loss(
        logits, logit_paddings, labels, label_paddings, blank_id=blank_id, log_epsilon=log_epsilon
    )
    arrays = map(jnp.asarray, (logits, logit_paddings, labels))
    blanks, spelled = _log_alphas(int(blank_id), *arrays, jnp.asarray(log_epsilon, loss.dtype))
    return loss, blanks, spelled
