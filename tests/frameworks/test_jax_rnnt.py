"""sternway.jax's RNN-T loss against the reference. programs/jax_devices.py tests its sharding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sternway as sw
import sternway.jax as swj
from ctc_cases import assert_near
from rnnt_cases import batch_with_impossible_target, random_batch
from test_jax import WEIGHTS, with_grad

step = jax.jit(with_grad(swj.rnnt_loss))


def arguments_of(batch):
    frames, positions = batch.padding[:, :, 0], batch.padding[:, 0, 1:]
    return [batch.logits, frames.astype(np.float32), batch.targets, positions.astype(np.float32)]


def assert_right(result, batch):
    for actual, expected in zip(result, batch.answer(WEIGHTS), strict=True):
        assert_near(actual, expected, actual.dtype.name)


@pytest.mark.parametrize(("dtype", "blank"), [("float32", 0), ("float64", -1)])
def test_matches_the_reference(dtype, blank):
    batch = random_batch(dtype=dtype, blank=blank)
    batch.logits[batch.padding] = np.nan
    with jax.enable_x64(dtype == "float64"):
        loss, grad = jax.jit(with_grad(swj.rnnt_loss, blank_id=blank))(*arguments_of(batch))
        assert_near(swj.rnnt_loss(*arguments_of(batch), blank_id=blank), loss, dtype)
    assert (loss.dtype, grad.dtype) == (dtype, dtype)
    assert_right((loss, grad), batch)


def test_padded_frames_may_be_anywhere():
    batch = random_batch()
    logits, paddings, *labels = arguments_of(batch)
    moved_paddings = np.random.default_rng(0).permuted(paddings, axis=1)
    assert (np.diff(moved_paddings) < 0).any()
    moved = np.full_like(logits, np.nan)
    moved[moved_paddings == 0] = logits[paddings == 0]
    loss, grad = step(moved, moved_paddings, *labels)
    expected_loss, expected_grad = batch.answer(WEIGHTS)
    assert_near(loss, expected_loss)
    assert_near(grad[moved_paddings == 0], expected_grad[paddings == 0])
    assert not grad[moved_paddings == 1].any()


def test_vmap():
    batches = [random_batch(seed=seed) for seed in range(3)]
    logits, paddings, labels, label_paddings = map(np.stack, zip(*map(arguments_of, batches), strict=True))
    mapped = jax.jit(jax.vmap(step, (2, None, 0, 0)))
    losses, grads = mapped(np.moveaxis(logits, 0, 2), paddings[0], labels, label_paddings)
    for loss, grad, batch in zip(losses, grads, batches, strict=True):
        assert_right((loss, grad), batch)


def test_half_precision():
    batch = random_batch(dtype=jnp.bfloat16)
    loss, grad = step(*arguments_of(batch))
    assert (loss.dtype, grad.dtype) == (jnp.float32, jnp.bfloat16)
    assert_right((loss, grad), batch)


def test_a_sequence_with_no_path_has_an_infinite_loss_and_no_gradient():
    batch = batch_with_impossible_target()
    arguments = arguments_of(batch)
    batch.input_lengths[3] = 0
    arguments[1][3] = 1
    loss, grad = step(*arguments)
    assert np.isposinf(loss).tolist() == [False, True, False, True]
    assert_right((loss, grad), batch)


def test_an_export_may_have_symbolic_sizes():
    batch = random_batch()
    shapes = jax.export.symbolic_args_specs(arguments_of(batch), ["b, t, l + 1, _", "b, t", "b, l", "b, l"])
    exported = jax.export.export(jax.jit(swj.rnnt_loss))(*shapes)
    assert_near(exported.call(*arguments_of(batch)), batch.answer()[0])


def test_errors_name_the_argument():
    logits, paddings, labels, label_paddings = arguments_of(random_batch())
    with pytest.raises(sw.Error, match=r"rnnt_loss: logits has shape \[4, 9, 7\]"):
        swj.rnnt_loss(logits[:, :, 0], paddings, labels, label_paddings)
    with pytest.raises(sw.Error, match=r"logits has shape \[4, 9, 5, 7\], but must be \[B, T, 6, V\]"):
        swj.rnnt_loss(logits[:, :, 1:], paddings, labels, label_paddings)
    with pytest.raises(sw.Error, match="rnnt_loss: blank_id is 7"):
        swj.rnnt_loss(logits, paddings, labels, label_paddings, blank_id=7)
    labels[3, 1] = 7
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"rnnt_loss: targets\[3\]\[1\] is 7"):
        swj.rnnt_loss(logits, paddings, labels, label_paddings).block_until_ready()
