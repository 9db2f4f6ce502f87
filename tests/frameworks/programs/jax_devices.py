"""Tests that need four CPU devices, and so a process of their own. test_jax.py runs them."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from sternway.jax import ctc_loss, rnnt_loss

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of the time

either_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


def inputs(batch=8):
    """Large enough that each device's call wants the thread pool. Padded frames are anywhere.

    The sequences are too long to run side by side, so their bits do not depend on how the batch is cut.
    """
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((batch, 240, 96), np.float32)
    return [logits, rng.random((batch, 240)) < 0.2, rng.integers(1, 96, (batch, 4)), np.zeros((batch, 4))]


def placed(arrays, axis_type, *spec):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (axis_type, axis_type))
    return [jax.device_put(x, NamedSharding(mesh, P(*spec[: x.ndim]))) for x in arrays]


def step(function=ctc_loss):
    """As in training, all devices meet after the loss to add it up."""

    def total(*arrays):
        losses = function(*arrays)
        return losses.sum(), losses

    return jax.jit(jax.value_and_grad(total, has_aux=True))


def assert_as_on_one_device(result, arrays, function=ctc_loss):
    """test_jax.py holds one device to optax."""
    ((_, losses), grad), ((_, expected_losses), expected_grad) = result, step(function)(*arrays)
    np.testing.assert_array_equal(np.ravel(losses), expected_losses)
    np.testing.assert_array_equal(np.asarray(grad).reshape(expected_grad.shape), expected_grad)


def run_on_shards(function, sharded):
    compiled = function.lower(*sharded).compile()
    calls = re.findall(r"sternway_apply.*?operand_layout_constraints={f32\[([\d,]+)\]", compiled.as_text())
    assert set(calls) == {",".join(map(str, sharded[0].addressable_shards[0].data.shape))}
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())
    return jax.block_until_ready(compiled(*sharded))


@either_axis_type
def test_each_device_computes_only_its_shard(axis_type):
    sharded = placed(inputs(), axis_type, ("a", "b"))
    np.testing.assert_array_equal(run_on_shards(jax.jit(ctc_loss), sharded), ctc_loss(*inputs()))
    assert_as_on_one_device(run_on_shards(step(), sharded), inputs())


@either_axis_type
def test_a_mapped_axis_may_be_sharded_too(axis_type):
    sharded = placed([x.reshape(2, 4, *x.shape[1:]) for x in inputs()], axis_type, "a", "b")
    assert_as_on_one_device(run_on_shards(step(jax.vmap(ctc_loss)), sharded), inputs())


@either_axis_type
@pytest.mark.parametrize("spec", [("a", "b"), (None, "a", "b")], ids=str)
def test_frames_and_classes_may_be_sharded(axis_type, spec):
    logits, *rest = inputs()
    assert_as_on_one_device(step()(*placed([logits], axis_type, *spec), *rest), inputs())


def test_the_batch_need_not_divide_evenly():
    sharding = placed(inputs(), AxisType.Auto, ("a", "b"))[0].sharding
    uneven = step(lambda *arrays: ctc_loss(*jax.lax.with_sharding_constraint(arrays, sharding)))
    assert_as_on_one_device(uneven(*inputs(5)), inputs(5))


@either_axis_type
def test_shard_map_with_default_checks(axis_type):
    arrays = inputs()
    arrays[1][:] = arrays[1][0]
    logits, _, *labels = placed(arrays, axis_type, ("a", "b"))
    mapped = jax.shard_map(
        lambda x, *y: ctc_loss(x, arrays[1][:2], *y),  # these paddings do not vary between devices
        mesh=logits.sharding.mesh,
        in_specs=P(("a", "b")),
        out_specs=P(("a", "b")),
    )
    assert_as_on_one_device(run_on_shards(step(mapped), [logits, *labels]), arrays)


@either_axis_type
def test_an_exported_function_is_sharded(axis_type):
    sharded = placed(inputs(), axis_type, ("a", "b"))
    exported = jax.export.deserialize(jax.export.export(step())(*sharded).serialize())
    with jax.set_mesh(sharded[0].sharding.mesh):
        result = run_on_shards(jax.jit(exported.call), sharded)
    assert_as_on_one_device(result, inputs())


@either_axis_type
def test_the_transducer_loss_is_sharded_and_exported_too(axis_type):
    arrays = inputs()
    arrays[0] = np.random.default_rng(1).standard_normal((8, 240, 5, 96), np.float32)
    sharded = placed(arrays, axis_type, ("a", "b"))
    exported = jax.export.deserialize(jax.export.export(step(rnnt_loss))(*sharded).serialize())
    with jax.set_mesh(sharded[0].sharding.mesh):
        results = [run_on_shards(function, sharded) for function in (step(rnnt_loss), jax.jit(exported.call))]
    for result in results:
        assert_as_on_one_device(result, arrays, rnnt_loss)


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_bad_label_on_one_device_leaves_no_other_waiting(check_vma, capfd):
    arrays = inputs()
    arrays[2][5, 3] = 96
    sharded = placed(arrays, AxisType.Auto, ("a", "b"))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"targets\[5\]\[3\] is 96"):
        jax.block_until_ready(step()(*sharded))

    mesh, spec = sharded[0].sharding.mesh, P(("a", "b"))
    mapped = jax.shard_map(ctc_loss, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=check_vma)
    (_, losses), _ = step(mapped)(*sharded)
    expected = np.where(np.arange(8) == 5, np.nan, ctc_loss(*inputs()))
    np.testing.assert_array_equal(losses, expected)
    assert "targets[1][3] is 96" in capfd.readouterr().err
