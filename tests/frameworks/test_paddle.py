"""sternway.paddle against Paddle's own operators."""

import gc
import inspect
import re
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import sternway as sw
import sternway.paddle as swp
from ctc_cases import assert_near, batch_with_impossible_target, random_batch
from sternway.paddle import _bridge


def leaf(values):
    return paddle.to_tensor(values, stop_gradient=False)


def with_grad(function, values, *args, **options):
    """The result, and the gradient of its sum under uneven weights."""
    x = leaf(values)
    y = function(x, *args, **options)
    weights = np.random.default_rng(0).uniform(0.5, 2, y.shape)
    (y * paddle.to_tensor(weights, dtype=y.dtype)).sum().backward()
    return y.numpy(), x.grad.numpy()


def assert_same(ours, theirs, values, *args, **options):
    """Paddle runs in float64, since its float32 CTC is less exact than the tolerance."""
    expected = with_grad(theirs, values.astype(np.float64), *args, **options)
    for actual, wanted in zip(with_grad(ours, values, *args, **options), expected, strict=True):
        assert actual.dtype == values.dtype
        assert_near(actual, wanted, values.dtype.name)


def labels_of(batch):
    return [paddle.to_tensor(x) for x in batch.labels]


@pytest.mark.parametrize("norm_by_times", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("dtype", "blank"), [("float32", 0), ("float64", 6)])
def test_ctc_matches_paddle(dtype, blank, reduction, norm_by_times):
    batch = random_batch(dtype=dtype, blank=blank)
    assert_same(swp.ctc_loss, F.ctc_loss, batch.logits, *labels_of(batch), blank, reduction, norm_by_times)


def test_the_layer_on_transposed_logits_as_paddleocr_calls_it():
    batch = random_batch()

    def calling(layer):
        return lambda x: layer(0, "none")(x.transpose([1, 0, 2]), *labels_of(batch), norm_by_times=True)

    assert_same(calling(swp.CTCLoss), calling(paddle.nn.CTCLoss), batch.logits.swapaxes(0, 1).copy())


def test_a_target_that_cannot_fit_scores_zero():
    batch = batch_with_impossible_target()
    assert_same(swp.ctc_loss, F.ctc_loss, batch.logits, *labels_of(batch))
    assert swp.ctc_loss(paddle.to_tensor(batch.logits), *labels_of(batch), reduction="none")[1] == 0


def test_an_empty_target_keeps_the_mean_finite():
    batch = random_batch()
    batch.target_lengths[2] = 0
    x = paddle.to_tensor(batch.logits)
    assert F.ctc_loss(x, *labels_of(batch)).isinf()
    assert_near(swp.ctc_loss(x, *labels_of(batch)), batch.answer(reduction="mean")[0])


def test_a_retained_graph_gives_right_gradients_or_an_error():
    batch = random_batch()
    x = leaf(batch.logits)
    loss = swp.ctc_loss(x, *labels_of(batch))
    grads = [paddle.grad(loss * factor, x, retain_graph=True)[0] for factor in (2, 3)]
    (loss * 4).backward(retain_graph=True)
    with pytest.raises(Exception, match="allows one backward"):
        loss.backward()
    for factor, grad in zip((2.0, 3.0, 4.0), [*grads, x.grad], strict=True):
        assert_near(grad, batch.answer(factor, "mean")[1])


def test_a_second_derivative_is_an_error():
    x = leaf(np.ones(3, np.float32))
    with pytest.raises(Exception, match="no second derivatives"):
        paddle.grad(swp.logsumexp(x), x, create_graph=True)


def test_half_precision_under_loss_scaling():
    batch = random_batch(dtype="float16")
    x = leaf(batch.logits)
    loss = swp.ctc_loss(x, *labels_of(batch))
    (loss * 1024).backward()
    expected_loss, expected_grad = batch.answer(1024.0, "mean")
    assert (loss.dtype, x.grad.dtype) == (paddle.float32, paddle.float16)
    assert_near(loss.numpy(), expected_loss)
    assert_near(x.grad, expected_grad, "float16")


@pytest.mark.parametrize("form", [paddle.to_tensor, np.array, np.ndarray.tolist])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_labels_may_be_refilled_before_backward(dtype, form):
    batch = random_batch(dtype=dtype)
    x, labels = leaf(batch.logits), [form(values) for values in batch.labels]
    loss = swp.ctc_loss(x, *labels)
    for values, old in zip(labels, batch.labels, strict=True):
        values[:] = form(np.ones_like(old))
    for _ in range(2):
        assert_near(paddle.grad(loss * 2, x, retain_graph=True)[0], batch.answer(2.0, "mean")[1], dtype)


@pytest.mark.parametrize("factor", [np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_padding_and_impossible_targets_keep_gradient_zero_under_any_factor(dtype, factor):
    batch = batch_with_impossible_target()
    x = leaf(batch.logits.astype(dtype))
    (swp.ctc_loss(x, *labels_of(batch)) * factor).backward()
    grad = x.grad.numpy()
    assert not np.isfinite(grad[0, 0]).any()
    assert not grad[:, 1].any()
    assert not grad[batch.input_lengths[2] :, 2].any()


@pytest.mark.parametrize(("frozen", "used"), [(False, (0, 1)), (True, (0, 1)), (False, (1,))])
def test_the_bridge_serves_several_inputs_and_results(frozen, used):
    def ours(a, b):
        return _bridge.apply(
            (a, b),
            (0,),
            lambda a, b, axis: (sw.softmax(a, axis), sw.log_softmax(b, axis)),
            lambda dy, dz, y, z, axis: (sw.softmax_grad(y, dy, axis), sw.log_softmax_grad(z, dz, axis)),
            save=lambda y, z, a, b: (y, z),
        )

    def grads(function):
        a, b = leaf(np.arange(3.0)), leaf(np.arange(4.0))
        a.stop_gradient = frozen
        results = function(a, b)
        sum(results[i].square().sum() for i in used).backward()
        return np.concatenate([np.zeros(x.shape) if x.grad is None else x.grad for x in (a, b)])

    assert_near(grads(ours), grads(lambda a, b: (F.softmax(a), F.log_softmax(b))), "float64")


def test_to_static_runs_it_between_its_graphs():
    batch = random_batch()
    labels = labels_of(batch)

    def model(x):
        return swp.ctc_loss(swp.log_softmax(x + 1), *labels) * 2

    x = leaf(batch.logits)
    paddle.jit.to_static(model)(x).backward()
    assert_near(x.grad, batch.answer(2.0, "mean")[1])


def test_a_graph_that_never_runs_backward_is_freed():
    def rules():
        return sum(type(value) is _bridge._Rule for value in gc.get_objects())

    gc.collect()
    before = rules()
    y = swp.softmax(leaf(np.ones(3, np.float32)))
    assert rules() == before + 1
    del y
    assert rules() == before


def test_no_grad():
    batch = random_batch()
    with paddle.no_grad():
        loss = swp.ctc_loss(leaf(batch.logits), *labels_of(batch), reduction="sum")
    assert loss.stop_gradient
    assert_near(loss, batch.answer(reduction="sum")[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("theirs", "arguments"),
    [
        (F.softmax, ()),
        (F.softmax, (1,)),
        (F.log_softmax, (0,)),
        (paddle.logsumexp, ()),
        (paddle.logsumexp, (1,)),
        (paddle.logsumexp, ([0, -1], True)),
        (paddle.signal.frame, (4, 3)),
        (paddle.signal.frame, (2, 1, 0)),
        (paddle.signal.overlap_add, (2,)),
        (paddle.signal.overlap_add, (3, 0)),
    ],
)
def test_other_operators_match_paddle(theirs, arguments, dtype):
    ours = getattr(swp, theirs.__name__.lstrip("_"))
    assert_same(ours, theirs, np.random.default_rng(1).standard_normal((3, 4, 9)).astype(dtype), *arguments)


@pytest.mark.parametrize(
    "theirs", [F.ctc_loss, F.softmax, F.log_softmax, paddle.signal.frame, paddle.signal.overlap_add]
)
def test_signatures_are_paddles(theirs):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    assert positional(getattr(swp, theirs.__name__)) == positional(theirs)


def test_integers_are_cast_as_paddle_casts_them():
    x = paddle.arange(6).reshape([2, 3])
    assert_near(swp.softmax(x, dtype="float64"), F.softmax(x, dtype="float64"), "float64")
    assert_near(swp.logsumexp(x, 1), paddle.logsumexp(x, 1))


def test_log_softmax_is_not_clipped():
    assert swp.log_softmax(paddle.to_tensor([0.0, -100.0, -np.inf])).tolist() == [0, -100, -np.inf]


def test_changing_a_saved_result_is_an_error():
    y = swp.softmax(leaf(np.ones((2, 3), np.float32)))
    y.scale_(2)
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()


def test_errors_name_the_argument():
    batch = random_batch()
    with pytest.raises(sw.Error, match="log_probs is a ndarray"):
        swp.ctc_loss(batch.logits, *labels_of(batch))
    batch.targets[0, 3] = 7
    with pytest.raises(ValueError, match=r"targets\[0\]\[3\] is 7"):
        swp.ctc_loss(leaf(batch.logits), *labels_of(batch))


def test_the_text_line_example_trains_alike_on_both_losses(run_python):
    program = Path(__file__).parents[2] / "examples" / "ocr" / "train.py"
    output = run_python(program, "--steps=6", "--batch=4")
    losses = np.array(re.findall(r"^ *\d+ +([\d.]+) +([\d.]+)$", output, re.MULTILINE), float)
    # Paddle's float32 CTC is good to about 1e-4 here, and Adam's first steps magnify that.
    np.testing.assert_allclose(losses[:, 1], losses[:, 0], rtol=1e-2)
    assert losses[-1, 1] < losses[0, 1]
    assert len(re.findall(r"ms per step", output)) == 2
