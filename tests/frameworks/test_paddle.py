"""sternway.paddle against Paddle's own operators."""

import inspect
import re
import weakref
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


def test_a_retained_graph_gives_right_gradients():
    batch = random_batch()
    x = leaf(batch.logits)
    loss = swp.ctc_loss(swp.log_softmax(x), *labels_of(batch))
    for factor in (2.0, 3.0):
        assert_near(paddle.grad(loss * factor, x, retain_graph=True)[0], batch.answer(factor, "mean")[1])
    (loss * 4).backward(retain_graph=True)
    loss.backward()
    assert_near(x.grad, batch.answer(5.0, "mean")[1])
    with pytest.raises(Exception, match="retain_graph"):
        loss.backward()


def test_backward_may_follow_paddle_grad():
    batch = random_batch()
    x = leaf(batch.logits)
    loss = swp.ctc_loss(swp.log_softmax(x), *labels_of(batch))
    (logged,) = paddle.grad(loss, x)
    loss.backward()
    for grad in (logged, x.grad):
        assert_near(grad, batch.answer(1.0, "mean")[1])


def test_the_gradient_is_that_of_the_scores_as_they_were():
    batch = random_batch()
    x = leaf(batch.logits)
    scores = x * 1
    loss = swp.ctc_loss(scores, *labels_of(batch))
    loss.backward(retain_graph=True)
    scores.detach()[:, :, 0] = -1e4
    loss.backward()
    assert_near(x.grad, batch.answer(2.0, "mean")[1])


def test_amp_puts_no_cast_between_an_input_and_its_gradient(monkeypatch):
    x = leaf(np.array([0, 1, 2], np.float32))
    halves, weights = x.astype("float16"), paddle.to_tensor([1, 0, 0], "float16")
    with monkeypatch.context() as patch:
        # `auto_cast` does nothing on a CPU, where the casts that it would ask for go to float32.
        tracer = paddle.base.framework._dygraph_tracer()
        patch.setattr(tracer, "_amp_level", paddle.base.core.AmpLevel.O1)
        patch.setattr(tracer, "_amp_dtype", "float16")
        y = swp.softmax(halves)
    y.backward(weights)
    shares = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    assert_near(x.grad, shares * ([1, 0, 0] - shares[0]), "float16")


def test_static_logsumexp_of_complex_and_empty_tensors():
    values = np.array([[1 + 1j, 2], [-np.inf, 700 - 2j]], np.complex64)
    for x in (paddle.to_tensor(values), paddle.zeros([2, 0])):
        static = paddle.jit.to_static(swp.logsumexp, full_graph=True)(x, 1)
        np.testing.assert_allclose(static.numpy(), swp.logsumexp(x, 1).numpy(), rtol=1e-6)


SMALL_LABELS = [paddle.to_tensor(x) for x in (np.array([[1, 1], [2, 0]], np.int32), [4, 3], [2, 1])]
FUNCTIONS = {
    "softmax": lambda x: swp.softmax(x, 0),
    "log_softmax": swp.log_softmax,
    "logsumexp": lambda x: swp.logsumexp(x, [0, -1]),
    "logsumexp all": swp.logsumexp,
    "frame": lambda x: swp.frame(x, 2, 1, 1),
    "overlap_add": lambda x: swp.overlap_add(x, 1),
    "ctc_loss": lambda x: swp.ctc_loss(x, *SMALL_LABELS, reduction="none"),
    "ctc_loss mean": lambda x: swp.ctc_loss(x, *SMALL_LABELS),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_equal_differences_of_first_ones(name):
    values, vector = np.random.default_rng(0).standard_normal((2, 4, 2, 3))

    def gradient(x, create_graph=False):
        return paddle.grad(paddle.sin(FUNCTIONS[name](x)).sum(), x, create_graph=create_graph)[0]

    x = leaf(values)
    (gradient(x, create_graph=True) * paddle.to_tensor(vector)).sum().backward()
    ahead, behind = (gradient(leaf(values + step * vector)).numpy() for step in (1e-5, -1e-5))
    np.testing.assert_allclose(x.grad.numpy(), (ahead - behind) / 2e-5, atol=1e-7)


def test_the_derivatives_that_are_missing_are_errors():
    def differentiated(y, x, times):
        for _ in range(times):
            y = paddle.grad(y, x, create_graph=True)[0].square().sum()
        return y

    x, joined = leaf(np.ones((4, 2, 3))), leaf(np.ones((2, 4, 3, 3)))
    second = differentiated(FUNCTIONS["ctc_loss mean"](x), x, 2)
    with pytest.raises(Exception, match="no third derivatives"):
        second.backward()
    first = differentiated(swp.rnnt_loss(joined, *SMALL_LABELS), joined, 1)
    with pytest.raises(Exception, match="no second derivatives"):
        first.backward()


@pytest.mark.parametrize("theirs", [F.softmax, paddle.logsumexp])
def test_keyword_aliases_and_out(theirs):
    ours, x = getattr(swp, theirs.__name__.lstrip("_")), paddle.rand([2, 3])
    expected = theirs(input=x, dim=0)
    out = paddle.empty_like(expected)
    assert_near(ours(input=x, dim=0), expected)
    assert ours(x, dim=0, out=out) is out
    assert_near(out, expected)


def test_the_callers_hook_sees_the_results_gradient():
    x, seen = leaf(np.zeros((2, 4))), []
    y = swp.logsumexp(x, 1)
    y.register_hook(lambda grad: seen.append(grad.tolist()) or grad * 8)
    y.sum().backward()
    assert (seen, x.grad.tolist()) == ([[1, 1]], [[2] * 4] * 2)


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


def test_to_static_runs_it_between_its_graphs():
    batch = random_batch()
    labels = labels_of(batch)

    def model(x):
        return swp.ctc_loss(swp.log_softmax(x + 1), *labels) * 2

    x = leaf(batch.logits)
    paddle.jit.to_static(model)(x).backward()
    assert_near(x.grad, batch.answer(2.0, "mean")[1])


@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_rule_is_freed_by_backward_or_with_its_result(runs_backward):
    def rule(grad, _):
        return grad

    watcher = weakref.ref(rule)
    y = _bridge.attach(leaf(np.ones(3)), sw.zeros(3, "float64"), rule)
    del rule
    assert watcher() is not None
    if runs_backward:
        y.backward()
    else:
        del y
    assert watcher() is None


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

    # Ours has a default for `x` where its alias may be given instead.
    ours, expected = positional(getattr(swp, theirs.__name__)), positional(theirs)
    assert (ours[0][0], ours[1:]) == (expected[0][0], expected[1:])


def test_static_graphs_equal_dynamic_ones(run_python, tmp_path):
    """In a process of its own, since Paddle keeps the first library that it opens."""
    output = run_python(Path(__file__).parent / "programs" / "paddle_static.py", tmp_path)
    assert output.splitlines()[-1] == "all equal"


def test_a_static_loss_warns_if_paddle_has_opened_its_own_library():
    x = paddle.rand([4, 2, 3])
    expected = F.ctc_loss(x, *SMALL_LABELS)
    with pytest.warns(UserWarning, match="already loaded its own libwarpctc"):
        assert_near(paddle.jit.to_static(swp.ctc_loss, full_graph=True)(x, *SMALL_LABELS), expected)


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


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((0, 2, 5), lambda x: swp.ctc_loss(x, np.ones((2, 1), np.int32), [0, 0], [0, 0])),
        ((0, 5), swp.softmax),
        ((3, 0), lambda x: swp.logsumexp(x, 1)),
        ((0, 9), lambda x: swp.frame(x, 3, 2)),
        ((2, 3, 0), lambda x: swp.overlap_add(x, 2)),
    ],
)
def test_an_empty_input_has_a_gradient_of_its_shape(shape, function):
    x = leaf(np.zeros(shape, np.float32))
    function(x).sum().backward()
    assert tuple(x.grad.shape) == shape
