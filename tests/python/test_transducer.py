"""rnnt_loss and tdt_loss. The C++ table has their layouts, dtypes and instruction sets."""

import math

import numpy as np
import pytest

import sternway as sw
import transducer_reference as reference
from numpy_reference import assert_equal, random

DURATIONS = [None, [0, 1, 2], [1, 3], [2, 0, 1, 40], [1]]


def loss_and_grad(logits, *labels, durations=None, **options):
    if durations is None:
        options.pop("sigma", None)
        return sw.rnnt_loss_and_grad(logits, *labels, **options)
    return sw.tdt_loss_and_grad(logits, *labels, durations=durations, **options)


def assert_matches(logits, target, tolerance=1e-12, enumerate_paths=False, **options):
    """For one sequence."""
    if options.get("durations") is None:
        options.pop("sigma", None)
    loss, grad = loss_and_grad(logits[None], np.array([target], np.int64), **options)
    expected = reference.loss_and_grad(logits, target, enumerate_paths=enumerate_paths, **options)
    np.testing.assert_allclose(loss.item(), expected[0], rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(grad.numpy()[0], expected[1], rtol=0, atol=tolerance)


def sequence(frames, labels, classes, durations, seed=0, dtype="float64"):
    target = np.random.default_rng(seed).integers(1, classes, labels).tolist()
    return random(frames, labels + 1, classes + len(durations or []), dtype=dtype, seed=seed), target


@pytest.mark.parametrize("durations", DURATIONS)
@pytest.mark.parametrize("from_logits", [True, False])
def test_against_every_path(durations, from_logits):
    for frames in range(1, 6):
        for labels in range(4):
            logits, target = sequence(frames, labels, 4, durations, seed=frames)
            assert_matches(logits, target, enumerate_paths=True, durations=durations, from_logits=from_logits)


@pytest.mark.parametrize("seed", range(40))
def test_options_against_the_recursion(seed):
    rng = np.random.default_rng(seed)
    durations = DURATIONS[seed % len(DURATIONS)]
    dtype, tolerance = [("float64", 1e-11), ("float32", 1e-5)][seed % 2]
    logits, target = sequence(*rng.integers([1, 0, 2], [30, 20, 80]), durations, seed, dtype)
    options = {
        "fastemit_lambda": 0.3,
        "delay_penalty": 0.2,
        "clamp": 0.1,
        "sigma": 0.05,
        "from_logits": False,
    }
    options = {name: value for name, value in options.items() if rng.random() < 0.5}
    assert_matches(
        logits * rng.choice([1, 4, 32]).astype(dtype), target, tolerance, durations=durations, **options
    )


@pytest.mark.parametrize(
    ("frames", "labels", "classes"), [(1, 0, 1), (7, 3, 5), (2000, 1500, 3), (2, 5000, 2)]
)
def test_equal_logits_count_the_paths(frames, labels, classes):
    loss = sw.rnnt_loss(
        np.broadcast_to(np.zeros(classes), (1, frames, labels + 1, classes)), np.ones((1, labels), int)
    )
    paths = math.log(math.comb(frames + labels - 1, labels))
    assert loss.item() == pytest.approx((frames + labels) * math.log(classes) - paths, rel=1e-12, abs=1e-12)


def test_the_published_answers():
    # The example in the documentation of Paddle's and of torchaudio's rnnt_loss.
    logits = np.full((1, 2, 3, 5), 0.1)
    logits[0, 0, 0, 1] = logits[0, 0, 1, 2] = logits[0, 1, 0, 1] = 0.6
    logits[0, 0, 2, 2:4], logits[0, 1, 1, 2], logits[0, 1, 2, [0, 2]] = [0.2, 0.8], 0.2, [0.7, 0.2]
    assert sw.rnnt_loss(logits, [[1, 2]]).item() == pytest.approx(4.495666, abs=1e-6)
    assert sw.rnnt_loss(logits, [[1, 2]], from_logits=False).item() == pytest.approx(-2.85042444, abs=1e-8)
    assert sw.rnnt_loss(logits, [[1, 2]], blank=-1).item() == pytest.approx(5.09566688538, abs=1e-6)
    # From NeMo's tests.
    loss = sw.tdt_loss(np.zeros((1, 3, 2, 7)), [[0]], durations=[0, 1, 2], sigma=0.05, blank=3)
    assert loss.item() == pytest.approx(4.155739, abs=1e-6)


@pytest.fixture(params=DURATIONS[:2], ids=["rnnt", "tdt"])
def durations(request):
    return request.param


@pytest.fixture
def batch(durations):
    """Padded with NaN, beyond the longest lengths too; then the lengths, and each sequence alone."""
    sequences = [
        sequence(frames, labels, 6, durations, frames) for frames, labels in [(9, 2), (4, 5), (7, 0)]
    ]
    logits = np.full((3, 10, 7, sequences[0][0].shape[-1]), np.nan)
    for padded, (own, _) in zip(logits, sequences, strict=True):
        padded[: own.shape[0], : own.shape[1]] = own
    return logits, [target for _, target in sequences], [9, 4, 7], sequences


@pytest.mark.parametrize(("reduction", "weight"), [("none", 1), ("sum", 1), ("mean", 1 / 3)])
def test_a_padded_batch(batch, durations, reduction, weight):
    logits, targets, frames, sequences = batch
    upstream = np.array([2, -1, 0.5]) if reduction == "none" else np.full(3, 3.0)
    loss, grad = loss_and_grad(
        logits,
        targets,
        frames,
        durations=durations,
        reduction=reduction,
        loss_grad=upstream if reduction == "none" else 3.0,
    )
    losses, expected = np.empty(3), np.zeros_like(logits)
    for b, (own, target) in enumerate(sequences):
        losses[b], own_grad = reference.loss_and_grad(own, target, durations=durations)
        expected[b, : own.shape[0], : own.shape[1]] = own_grad * weight * upstream[b]
    np.testing.assert_allclose(loss, losses if reduction == "none" else losses.sum() * weight, rtol=1e-12)
    np.testing.assert_allclose(grad, expected, rtol=0, atol=1e-12)
    assert not grad.numpy()[np.isnan(logits)].any()


@pytest.mark.parametrize("with_lengths", [False, True])
def test_packed_logits_give_the_same_bits(batch, durations, with_lengths):
    logits, targets, frames, sequences = batch
    real = ~np.isnan(logits[..., 0])
    packed = sw.Ragged.from_lengths(logits[real], real.sum((1, 2)))
    concatenated = [label for target in targets for label in target]
    labels = (concatenated, frames, [2, 5, 0]) if with_lengths else (targets,)
    loss, grad = loss_and_grad(packed, *labels, durations=durations)
    expected = loss_and_grad(logits, targets, frames, durations=durations)
    assert grad.lengths == [own[..., 0].size for own, _ in sequences]
    assert_equal(loss, expected[0])
    assert_equal(grad.values, expected[1].numpy()[real])


def test_the_gradient_may_overwrite_the_logits(batch, durations):
    logits, targets, frames, _ = batch
    expected = loss_and_grad(logits, targets, frames, durations=durations)
    loss, _ = loss_and_grad(logits, targets, frames, durations=durations, out=(None, logits))
    assert_equal(loss, expected[0])
    assert_equal(expected[1], logits)


def test_the_tape_gives_the_same_gradient(batch, durations):
    logits, targets, frames, _ = batch
    x = sw.tensor(logits, requires_grad=True)
    options = {"fastemit_lambda": 0.1} | ({"durations": durations} if durations else {})
    (sw.tdt_loss if durations else sw.rnnt_loss)(x, targets, frames, **options).backward([1.0, 2.0, 3.0])
    assert_equal(x.grad, loss_and_grad(logits, targets, frames, loss_grad=[1, 2, 3], **options)[1])


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("cause", ["masked label", "no frames"])
def test_a_sequence_with_no_path_has_no_gradient(batch, durations, cause, zero_infinity):
    logits, targets, frames, _ = batch
    before = loss_and_grad(logits, targets, frames, durations=durations)
    if cause == "no frames":
        frames[1] = 0
    else:
        logits[1, ..., targets[1][3]] = -np.inf
    loss, grad = loss_and_grad(
        logits, targets, frames, durations=durations, zero_infinity=zero_infinity, loss_grad=[1, np.inf, 1]
    )
    assert loss.tolist() == [before[0][0].item(), 0 if zero_infinity else np.inf, before[0][2].item()]
    assert not grad.numpy()[1].any()
    assert_equal(grad[::2], before[1][::2])


def test_durations_that_cannot_add_up_leave_no_path():
    loss, grad = sw.tdt_loss_and_grad(random(1, 5, 2, 5), [[1]], durations=[2, 2**62])
    assert (loss.item(), grad.numpy().any()) == (np.inf, False)


@pytest.mark.parametrize("poison", [np.nan, np.inf, "row of -inf"])
def test_an_undefined_softmax_spoils_only_its_own_sequence(batch, durations, poison):
    logits, targets, frames, _ = batch
    before = loss_and_grad(logits, targets, frames, durations=durations)
    logits[1, 2, 3, slice(None) if isinstance(poison, str) else -1] = (
        -np.inf if isinstance(poison, str) else poison
    )
    loss, grad = loss_and_grad(logits, targets, frames, durations=durations)
    assert np.isnan(loss[1].item())
    assert np.isnan(grad[1, :4, :6]).all()
    assert_equal(loss[::2], before[0][::2])
    assert_equal(grad[::2], before[1][::2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, -3e37])
def test_a_mask_that_every_path_must_cross_only_shifts_the_loss(durations, mask, dtype):
    # Every path takes the arc of label 2 once, so any low mask gives the gradient of a moderate one.
    logits, target = sequence(12, 5, 6, durations, dtype=dtype)
    logits[:, 2, target[2]] = -200
    expected_loss, expected = reference.loss_and_grad(logits, target, durations=durations)
    logits[:, 2, target[2]] = mask
    loss, grad = loss_and_grad(logits[None], [target], durations=durations)
    assert loss.item() == pytest.approx(expected_loss - 200 - mask, rel=1e-6)
    np.testing.assert_allclose(grad.numpy()[0], expected, rtol=0, atol=1e-5 if dtype == "float32" else 1e-11)


def test_a_huge_offset_on_log_weights_changes_no_posterior():
    logits, target = sequence(9, 4, 5, None)
    logits = (logits * 8).round() / 8
    expected = sw.rnnt_loss_and_grad(logits[None], [target], from_logits=False)
    loss, grad = sw.rnnt_loss_and_grad(logits[None] + 2.0**40, [target], from_logits=False)
    assert loss.item() == pytest.approx(expected[0].item() - 13 * 2.0**40, rel=1e-15)
    np.testing.assert_allclose(grad, expected[1], rtol=0, atol=1e-12)


def test_a_sure_prediction_costs_nothing():
    logits = np.zeros((1, 3, 2, 4), np.float32)
    logits[0, :, 1, 0] = logits[0, :, 0, 2] = 1e4
    loss, grad = sw.rnnt_loss_and_grad(logits, [[2]])
    assert (str(loss.item()), grad.numpy().any()) == ("0.0", False)


@pytest.mark.usefixtures("restores_threads")
@pytest.mark.parametrize("scale", [1, 5, 30])
def test_float32_keeps_its_digits_and_its_bits_on_long_input(durations, scale):
    logits, target = sequence(1500, 300, 29, durations, dtype="float32")
    logits = logits[None] * scale
    sw.set_num_threads(1)
    loss, grad = loss_and_grad(logits, [target], durations=durations)
    sw.set_num_threads(3)
    assert_equal(loss_and_grad(logits, [target], durations=durations)[1], grad)
    exact_loss, exact_grad = loss_and_grad(logits.astype(np.float64), [target], durations=durations)
    assert loss.item() == pytest.approx(exact_loss.item(), rel=1e-6)
    assert np.abs(grad.numpy() - exact_grad.numpy()).max() < 1e-5


LOGITS = np.zeros((2, 5, 3, 6), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": LOGITS[0]}, r"logits has shape \[5, 3, 6\], but must be \[B, T, U\+1, V\]"),
        ({"targets": [[1, 2, 3], [1]]}, r"target 0 has 3 labels, but logits has shape \[2, 5, 3, 6\]"),
        ({"targets": [[1, 0], [1, 2]]}, r"targets\[0\]\[1\] is 0, which is the blank"),
        (
            {"targets": [[1, 2], [4, 2]], "durations": [1, 2]},
            r"targets\[1\]\[0\] is 4, but logits has 4 classes",
        ),
        ({"input_lengths": [5, 6]}, r"input_lengths\[1\] is 6"),
        ({"blank": 6}, "blank is 6, but logits has 6 classes"),
        ({"clamp": -1}, "clamp is -1, but must be positive"),
        ({"fastemit_lambda": -0.1}, "fastemit_lambda is -0.1"),
        ({"delay_penalty": np.nan}, "delay_penalty is nan"),
        ({"durations": [0]}, "durations has no positive entry"),
        ({"durations": [1, -1]}, r"durations\[1\] is -1"),
        ({"durations": [1] * 65}, "at most 64"),
        ({"durations": [1] * 6}, "must hold the token logits and then 6 for the durations"),
        (
            {"logits": sw.Ragged(np.zeros((13, 6)), [0, 6, 13])},
            "sequence 1 of logits has 7 rows, but its 2 labels need 3",
        ),
        (
            {"logits": sw.Ragged(np.zeros((12, 6)), [0, 6, 12]), "input_lengths": [2, 3]},
            "input_lengths gives it 3",
        ),
    ],
)
def test_errors_name_the_argument(change, message):
    arguments = {"logits": LOGITS, "targets": [[1, 2], [3, 1]]} | change
    with pytest.raises(sw.ValueError, match=message):
        (sw.tdt_loss if "durations" in change else sw.rnnt_loss)(**arguments)
