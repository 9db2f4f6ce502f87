"""sternway.jax against optax."""

import functools
import importlib
import inspect
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sternway as sw
import sternway.jax as swj
from ctc_cases import assert_near, batch_with_impossible_target, random_batch
from sternway.jax import _bridge, _xla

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
    with jax.disable_jit():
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
    mapped = jax.jit(jax.vmap(with_grad(swj.ctc_loss), in_axes))
    assert "cond[" in str(mapped.trace(*stacked).jaxpr), "frames are reordered only when they have to be"
    losses, grads = mapped(*stacked)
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
    labels[2:, 0] = 7
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"ctc_loss: targets\[2\]\[0\] is 7"):
        swj.ctc_loss(logits, logit_paddings, labels, label_paddings).block_until_ready()
    wide = np.full(labels.shape, 2**32 + 1, np.uint64)
    with jax.enable_x64(), pytest.raises(jax.errors.JaxRuntimeError, match="is 4294967297"):
        swj.ctc_loss(logits, logit_paddings, wide, label_paddings).block_until_ready()


@pytest.mark.parametrize("poison", [np.inf, np.nan])
@pytest.mark.parametrize("order", [1, -1], ids=["padded last", "padded first"])
def test_padding_and_impossible_targets_stay_out_of_derivatives(poison, order):
    logits, paddings, *labels = arguments_of(batch_with_impossible_target())
    paddings = paddings[:, ::order]
    unused = (paddings == 1) | (np.arange(4) == 1)[:, None]

    def loss(x):
        return swj.ctc_loss(x, paddings, *labels)

    (grad,) = jax.vjp(loss, logits)[1](np.full(4, poison, np.float32))
    assert (grad[unused] == 0).all()
    assert not np.isfinite(grad[~unused]).any()
    poisoned = np.where(unused[..., None], np.float32(poison), logits)
    np.testing.assert_array_equal(jax.jvp(loss, [logits], [poisoned]), jax.jvp(loss, [logits], [logits]))


def test_an_export_may_have_symbolic_sizes():
    arguments = arguments_of(random_batch())
    shapes = jax.export.symbolic_args_specs(arguments, ["b, t, _", "b, t", "b, l", "b, l"])
    exported = jax.export.export(jax.jit(swj.ctc_loss))(*shapes)
    assert_near(exported.call(*arguments), random_batch().answer()[0])


def test_several_devices(run_python):
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", "jax_devices.py")


def test_a_new_process_uses_an_export_and_the_compilation_cache(run_python, tmp_path):
    assert run_python("jax_restart.py", tmp_path).split() == ["0", "2"]
    assert run_python("jax_restart.py", tmp_path).split() == ["2", "0"]


@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_a_platform_is_served_or_refused_by_name(platform):
    export = jax.export.export(jax.jit(swj.ctc_loss), platforms=[platform])
    if platform in {kernel.backend for kernel in sw.kernels()}:
        assert _xla.APPLY in export(*arguments_of(random_batch())).mlir_module()
        return
    with pytest.raises(sw.DeviceError, match=f"compiling for {platform}, but .* serves only cpu"):
        export(*arguments_of(random_batch()))


def test_an_old_jax_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 9, 2))
    with pytest.raises(ImportError, match=r"needs JAX 0\.10 or later"):
        importlib.reload(swj)


def test_our_declarations_of_xlas_interface_match_jaxlibs():
    here = Path(__file__).parent
    folders = [f"-I{here.parents[1]}/python/src", f"-isystem{jax.ffi.include_dir()}"]
    subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", *folders, here / "programs/xla_layout.cpp"], check=True
    )


@pytest.mark.parametrize("dtype", sorted({kernel.dtype for kernel in sw.kernels()}))
def test_the_bridge_carries_every_dtype(dtype):
    x = np.array([[1, 0, 100, -3]]).astype(dtype)
    with jax.enable_x64():
        (y,) = _bridge.apply("cast", [jnp.asarray(x)], [((4,), jnp.float32)], dtype="float32")
    np.testing.assert_array_equal(y, x.astype(np.float32))


def test_the_bridge_runs_any_operator_by_name():
    x = jnp.arange(8.0).reshape(2, 4)
    (frames,) = _bridge.apply("frame", [x], [((3, 2), x.dtype)], frame_length=3, hop_length=3, pad=(1, 1))
    np.testing.assert_array_equal(frames, np.pad(x, [(0, 0), (1, 1)]).reshape(2, 2, 3).swapaxes(1, 2))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"softmax: .*axes"):
        jax.block_until_ready(_bridge.apply("softmax", [x], [((4,), x.dtype)], axes=1))


def test_the_bridge_differentiates_several_losses_by_several_inputs():
    def losses(x, y):
        return [(x * y).sum(1), (x * x + y).sum(1)]

    bridged = _bridge.with_saved_gradients(losses, lambda x, y: (losses(x, y), [[y, x], [2 * x, y**0]]))
    x, y = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)
    assert_near(jax.jacrev(bridged, (0, 1))(x, y), jax.jacrev(losses, (0, 1))(x, y))
