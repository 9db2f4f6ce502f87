"""sternway.paddle's RNN-T loss against Paddle's own."""

import inspect

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import sternway as sw
import sternway.paddle as swp
from ctc_cases import assert_near
from rnnt_cases import batch_with_impossible_target, random_batch
from test_paddle import assert_same, labels_of, leaf


def after_log_softmax(function):
    return lambda x, *arguments, **options: function(F.log_softmax(x), *arguments, **options)


def mean_answer(batch, factor):
    """With Paddle's default FastEmit."""
    losses, grad = batch.answer(factor / 4, fastemit_lambda=0.001)
    return losses.mean(), grad


@pytest.mark.parametrize("fastemit_lambda", [0.0, 0.25])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("dtype", "blank"), [("float32", 0), ("float64", 6)])
@pytest.mark.parametrize(
    "ours", [swp.rnnt_loss, after_log_softmax(swp.rnnt_loss)], ids=["logits", "log_probs"]
)
def test_matches_paddle(ours, dtype, blank, reduction, fastemit_lambda):
    batch = random_batch(dtype=dtype, blank=blank)
    arguments = (*labels_of(batch), blank, fastemit_lambda, reduction)
    assert_same(ours, after_log_softmax(F.rnnt_loss), batch.logits, *arguments)


@pytest.mark.parametrize("options", [(), (3, 0.5, "none")], ids=str)
def test_the_layer_on_transposed_logits(options):
    batch = random_batch(blank=options[0] if options else 0)

    def calling(layer):
        return lambda x: layer(x.transpose([0, 2, 1, 3]), *labels_of(batch))

    theirs = after_log_softmax(paddle.nn.RNNTLoss(*options))
    assert_same(calling(swp.RNNTLoss(*options)), calling(theirs), batch.logits.swapaxes(1, 2).copy())


def test_the_signatures_are_paddles():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(swp.rnnt_loss) == parameters(F.rnnt_loss)
    assert parameters(swp.RNNTLoss.forward) == parameters(paddle.nn.RNNTLoss.forward)


def test_a_sequence_with_no_path_has_an_infinite_loss():
    batch = batch_with_impossible_target()
    batch.input_lengths[3] = 0
    loss = swp.rnnt_loss(paddle.to_tensor(batch.logits), *labels_of(batch), reduction="none")
    assert_near(loss, np.where([False, True, False, True], np.inf, batch.answer()[0]))


@pytest.mark.parametrize("factor", [np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_padding_and_impossible_targets_keep_gradient_zero_under_any_factor(dtype, factor):
    batch = batch_with_impossible_target(dtype)
    batch.logits[batch.padding] = np.nan
    x = leaf(batch.logits)
    (swp.rnnt_loss(x, *labels_of(batch)) * factor).backward()
    grad = x.grad.numpy()
    assert not np.isfinite(grad[0, 0, 0]).any()
    assert not grad[1].any()
    assert not grad[batch.padding].any()


def test_a_retained_graph_gives_right_gradients():
    batch = random_batch()
    x = leaf(batch.logits)
    loss = swp.rnnt_loss(x, *labels_of(batch))
    grads = [paddle.grad(loss * factor, x, retain_graph=True)[0] for factor in (2, 3)]
    (loss * 4).backward(retain_graph=True)
    loss.backward()
    for factor, grad in zip((2, 3, 5), [*grads, x.grad], strict=True):
        assert_near(grad, mean_answer(batch, factor)[1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_under_loss_scaling(dtype):
    batch = random_batch()
    batch.logits[..., 0] += 20
    x = paddle.to_tensor(batch.logits).astype(dtype)
    x.stop_gradient = False
    batch.logits = x.astype("float32").numpy()
    loss = swp.rnnt_loss(x, *labels_of(batch))
    (loss * 2**15).backward()
    expected_loss, expected_grad = mean_answer(batch, 2**15)
    grad = x.grad.astype("float32").numpy()
    assert (loss.dtype, x.grad.dtype) == (paddle.float32, x.dtype)
    assert_near(loss.numpy(), expected_loss)
    assert_near(grad, expected_grad, dtype)
    # The blank is all but certain, so before scaling these are too small for float16.
    assert_near(grad[2, ..., 1:], expected_grad[2, ..., 1:], dtype)


@pytest.mark.parametrize("form", [paddle.to_tensor, np.array, np.ndarray.tolist])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_labels_may_be_refilled_before_backward(dtype, form):
    batch = random_batch(dtype=dtype)
    x, labels = leaf(batch.logits), [form(values) for values in batch.labels]
    loss = swp.rnnt_loss(x, *labels)
    for values, old in zip(labels, batch.labels, strict=True):
        values[:] = form(np.ones_like(old))
    for _ in range(2):
        assert_near(paddle.grad(loss * 2, x, retain_graph=True)[0], mean_answer(batch, 2)[1], dtype)


@pytest.mark.parametrize("shape", [(0, 3, 2, 5), (2, 0, 2, 5)], ids=str)
def test_empty_logits(shape):
    x, zeros = leaf(np.zeros(shape, np.float32)), np.zeros(shape[0], np.int32)
    loss = swp.rnnt_loss(x, np.ones((shape[0], 1), np.int32), zeros, zeros, reduction="sum")
    loss.backward()
    assert (float(loss), x.grad.shape) == (0, x.shape)


def test_to_static_runs_it_between_its_graphs():
    batch = random_batch()
    x, labels = leaf(batch.logits), labels_of(batch)

    def model(x):
        return swp.rnnt_loss(x + 1, *labels) * 2

    paddle.jit.to_static(model)(x).backward()
    assert_near(x.grad, mean_answer(batch, 2)[1])


def test_errors_name_the_argument():
    batch = random_batch()
    with pytest.raises(sw.Error, match="input is a ndarray"):
        swp.rnnt_loss(batch.logits, *labels_of(batch))
    batch.targets[0, 3] = 7
    with pytest.raises(ValueError, match=r"targets\[0\]\[3\] is 7"):
        swp.rnnt_loss(leaf(batch.logits), *labels_of(batch))
