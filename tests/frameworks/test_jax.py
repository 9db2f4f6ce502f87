"""sternway.jax against optax."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sternway as sw
import sternway.jax as swj
from ctc_cases import assert_near, batch_with_impossible_target, random_batch

WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0], np.float32)


def arguments_of(batch):
    def paddings(lengths, width):
        return (np.arange(width) >= lengths[:, None]).astype(np.float32)

    return [
        batch.logits.swapaxes(0, 1),
        paddings(batch.input_lengths, len(batch.logits)),
        batch.targets,
        paddings(batch.target_lengths, batch.targets.shape[1]),
    ]


def with_grad(function, **options):
    def loss_and_grad(logits, *rest):
        loss, pull_back = jax.vjp(lambda x: function(x, *rest, **options), logits)
        return loss, pull_back(WEIGHTS.astype(loss.dtype))[0]

    return loss_and_grad


@functools.cache
def compiled_optax(blank_id):
    return jax.jit(with_grad(optax.ctc_loss, blank_id=blank_id))


def assert_matches_optax(result, logits, *rest, blank_id=0):
    with jax.enable_x64():
        expected = compiled_optax(blank_id)(logits.astype(np.float64), *rest)
    for actual, wanted in zip(result, expected, strict=True):
        assert_near(actual, wanted, actual.dtype.name)


def test_the_signature_is_optaxs():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(swj.ctc_loss) == parameters(optax.ctc_loss)


@pytest.mark.parametrize("transform", [jax.jit, jax.checkpoint, lambda f: f], ids=["jit", "remat", "eager"])
@pytest.mark.parametrize(("dtype", "blank"), [("float32", 0), ("float64", 6)])
def test_matches_optax(transform, dtype, blank):
    batch = random_batch(dtype=dtype, blank=blank)
    batch.target_lengths[2] = 0
    arguments = arguments_of(batch)
    with jax.enable_x64(dtype == "float64"):
        function = transform(lambda *inputs: swj.ctc_loss(*inputs, blank_id=blank))
        loss, grad = with_grad(function)(*arguments)
        assert_near(function(*arguments), loss, dtype)
    assert (loss.dtype, grad.dtype) == (dtype, dtype)
    assert_matches_optax((loss, grad), *arguments, blank_id=blank)


def test_padded_frames_may_be_anywhere():
    arguments = arguments_of(random_batch())
    arguments[1] = np.random.default_rng(0).permuted(arguments[1], axis=1)
    assert (np.diff(arguments[1]) < 0).any()
    loss, grad = jax.jit(with_grad(swj.ctc_loss))(*arguments)
    assert_matches_optax((loss, grad), *arguments)
    assert_near(swj.ctc_loss(*arguments), loss)


@pytest.mark.parametrize("in_axes", [(0, 0, 0, 0), (2, None, None, None), (None, None, 0, 0)], ids=str)
def test_vmap(in_axes):
    sets = [arguments_of(random_batch(seed=seed)) for seed in range(3)]
    sets = [
        [x if axis is not None else first for x, first, axis in zip(s, sets[0], in_axes, strict=True)]
        for s in sets
    ]
    stacked = [
        xs[0] if axis is None else np.stack(xs, axis) for *xs, axis in zip(*sets, in_axes, strict=True)
    ]
    losses, grads = jax.jit(jax.vmap(with_grad(swj.ctc_loss), in_axes))(*stacked)
    for loss, grad, arguments in zip(losses, grads, sets, strict=True):
        assert_matches_optax((loss, grad), *arguments)


def test_grad_of_nested_vmap_over_single_sequences():
    def one(*sequence):
        return swj.ctc_loss(*(x[None] for x in sequence))[0]

    def in_pairs(*inputs):
        return jax.vmap(jax.vmap(one))(*(x.reshape(2, 2, *x.shape[1:]) for x in inputs)).ravel()

    arguments = arguments_of(random_batch())
    assert_matches_optax(with_grad(in_pairs)(*arguments), *arguments)


def test_forward_mode():
    batch = random_batch()
    logits, *rest = arguments_of(batch)
    _, slope = jax.jvp(lambda x: swj.ctc_loss(x, *rest), (logits,), (logits,))
    assert_near(slope, (batch.answer()[1] * batch.logits).sum((0, 2)))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision(dtype):
    logits, *rest = arguments_of(random_batch())
    loss, grad = with_grad(swj.ctc_loss)(logits.astype(dtype), *rest)
    assert (loss.dtype, grad.dtype) == (jnp.float32, dtype)
    assert_matches_optax((loss, grad), logits.astype(dtype), *rest)


def test_a_target_that_cannot_fit_costs_minus_log_epsilon():
    batch = batch_with_impossible_target()
    loss, grad = with_grad(swj.ctc_loss, log_epsilon=-500)(*arguments_of(batch))
    expected_loss, expected_grad = batch.answer(WEIGHTS)
    expected_loss[1] = 500
    assert_near(loss, expected_loss)
    assert_near(grad, expected_grad.swapaxes(0, 1))


def test_errors_name_the_argument():
    logits, logit_paddings, labels, label_paddings = arguments_of(random_batch())
    with pytest.raises(sw.Error, match=r"logit_paddings has shape \[20, 4\], but must be \[4, 20\]"):
        swj.ctc_loss(logits, logit_paddings.T, labels, label_paddings)
    with pytest.raises(sw.Error, match="blank_id is 7"):
        swj.ctc_loss(logits, logit_paddings, labels, label_paddings, blank_id=7)
    labels[0, 3] = 7
    with pytest.raises(Exception, match=r"targets\[0\]\[3\] is 7"):
        swj.ctc_loss(logits, logit_paddings, labels, label_paddings).block_until_ready()
