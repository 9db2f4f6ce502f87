"""Second derivatives and forward probabilities of sternway.jax, against optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sternway as sw
import sternway.jax as swj

# The first sequence has a padded frame in its middle, and a repeated label.
PADDINGS = np.array([[0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1]], np.float32)
LABELS = (np.array([[1, 1, 2], [3, 0, 0]]), np.array([[0, 0, 0], [0, 1, 1]], np.float32))
LOGITS = np.random.default_rng(0).standard_normal((2, 6, 4)).astype(np.float32)


def objective(module):
    return lambda x: jnp.sin(module.ctc_loss(x, PADDINGS, *LABELS)).sum()


SECOND_DERIVATIVES = {
    "hessian": jax.hessian,
    "reverse twice": lambda f: jax.grad(lambda x: jnp.square(jax.grad(f)(x)).sum()),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(f)),
    "reverse of forward": lambda f: jax.grad(lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1]),
    "transposed product": lambda f: (
        lambda x: jax.grad(lambda v: jax.jvp(jax.grad(f), (x,), (v,))[1][0, 0, 0])(x)
    ),
}


@pytest.mark.parametrize("name", SECOND_DERIVATIVES)
def test_second_derivatives_equal_optaxs(name):
    ours, theirs = (jax.jit(SECOND_DERIVATIVES[name](objective(module)))(LOGITS) for module in (swj, optax))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_derivatives_that_are_missing_are_errors():
    with pytest.raises(sw.ValueError, match="no third of ctc_loss"):
        jax.jacfwd(jax.hessian(objective(swj)))(LOGITS)
    with pytest.raises(sw.ValueError, match="no second derivatives of rnnt_loss"):
        jax.hessian(lambda x: swj.rnnt_loss(x, PADDINGS, *LABELS).sum())(jnp.zeros((2, 6, 4, 4)))


@pytest.mark.parametrize("blank", [0, 4])
def test_forward_probs_equal_optaxs(blank):
    logits = np.concatenate([LOGITS, LOGITS[..., :1]], -1)

    def outcome(module):
        def probabilities(x):
            loss, *alphas = module.ctc_loss_with_forward_probs(x, PADDINGS, *LABELS, blank_id=blank)
            return sum(jnp.exp(each).sum() for each in alphas) + loss.sum(), (loss, *alphas)

        grad, results = jax.jit(jax.grad(probabilities, has_aux=True))(logits)
        return grad, *results

    for ours, theirs in zip(outcome(swj), outcome(optax), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
