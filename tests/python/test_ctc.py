"""The forms, options and edge cases of CTC."""

import math

import numpy as np
import pytest

import numpy_reference as reference
import sternway as sw
from numpy_reference import assert_close, assert_equal, random

LABELS = [[1, 2, 2], [3], []]
PADDED = [[1, 2, 2], [3, -7, 99], [0, 0, 0]]
FRAMES = [6, 4, 2]
COUNTS = [3, 1, 0]


@pytest.fixture
def logits():
    return random(6, 3, 4, dtype="float64")


@pytest.fixture
def expected(logits):
    losses, grads = np.zeros(3), np.zeros_like(logits)
    for b, frames in enumerate(FRAMES):
        losses[b], grads[:frames, b] = reference.ctc_by_enumeration(logits[:frames, b], LABELS[b])
    return losses, grads


def assert_ctc(result, losses, grads):
    # A loss of about 10 is rounded at that size, and so are the exponents behind its gradient.
    assert_close(result[0], losses, scale=10)
    assert_close(result[1], grads, scale=10)


@pytest.mark.parametrize(
    ("targets", "counts"),
    [
        (PADDED, COUNTS),
        (np.array(PADDED, "int32"), np.array(COUNTS, "int32")),
        (np.asfortranarray(PADDED), tuple(COUNTS)),
        ([1, 2, 2, 3], COUNTS),
        (LABELS, None),
        (sw.Ragged([1, 2, 2, 3], [0, 3, 4, 4]), None),
        (sw.Ragged([[1], [2], [2], [3]], [0, 3, 4, 4]), None),
    ],
)
def test_every_form_of_targets(logits, expected, targets, counts):
    assert_ctc(sw.ctc_loss_and_grad(logits, targets, FRAMES, counts), *expected)
    assert_close(sw.ctc_loss(logits, targets, FRAMES, counts), expected[0], scale=10)


def test_one_sequence_takes_plain_numbers(logits, expected):
    assert_close(sw.ctc_loss(logits[:, 1:2], 3, 4, 1), expected[0][1:2], scale=10)


def test_ragged_logits_get_a_ragged_gradient(logits, expected):
    ragged = sw.Ragged.from_padded(logits, FRAMES, batch_first=False)
    ragged.requires_grad = True
    loss = sw.ctc_loss(ragged, LABELS)
    loss.backward()
    assert ragged.grad.row_splits == [[0, 6, 10, 12]]
    assert_ctc((loss, ragged.grad.to_padded(batch_first=False)), *expected)


def test_padding_is_never_read(logits, expected):
    logits[4:, 1] = np.nan
    logits[2:, 2] = np.inf
    assert_ctc(sw.ctc_loss_and_grad(logits, PADDED, FRAMES, COUNTS), *expected)


@pytest.mark.parametrize(("reduction", "weights"), [("sum", [1, 1, 1]), ("mean", [1 / 9, 1 / 3, 1 / 3])])
def test_reductions(logits, expected, reduction, weights):
    result = sw.ctc_loss_and_grad(logits, LABELS, FRAMES, reduction=reduction)
    assert_ctc(result, expected[0] @ weights, expected[1] * np.c_[weights])


def test_norm_by_times_divides_only_the_gradient(logits, expected):
    result = sw.ctc_loss_and_grad(logits, LABELS, FRAMES, norm_by_times=True)
    assert_ctc(result, expected[0], expected[1] / np.c_[FRAMES])


def test_an_upstream_gradient_scales_each_sequence(logits, expected):
    weights = [2, -1, 0.5]
    scaled = expected[1] * np.c_[weights]
    assert_ctc(sw.ctc_loss_and_grad(logits, LABELS, FRAMES, loss_grad=weights), expected[0], scaled)
    assert_close(sw.ctc_loss_grad(expected[1], weights), scaled)
    assert_close(sw.ctc_loss_grad(expected[1], weights, FRAMES, norm_by_times=True), scaled / np.c_[FRAMES])
    assert_close(
        sw.ctc_loss_grad(expected[1].swapaxes(0, 1), 3, batch_first=True), 3 * expected[1].swapaxes(0, 1)
    )


def test_out_takes_the_loss_and_the_gradient(logits, expected):
    loss, grad = sw.empty(3, "float64"), np.full_like(logits, np.nan)
    result = sw.ctc_loss_and_grad(logits, LABELS, FRAMES, out=(loss, grad))
    assert result[0] is loss
    assert_ctc((loss, sw.tensor(grad)), *expected)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("frames", [0, 2, 3])
def test_a_target_that_cannot_fit_leaves_its_neighbours_alone(logits, expected, frames, zero_infinity):
    losses, grads = expected
    losses[0], grads[:, 0] = 0 if zero_infinity else np.inf, 0
    result = sw.ctc_loss_and_grad(logits, LABELS, [frames, *FRAMES[1:]], zero_infinity=zero_infinity)
    assert_ctc(result, losses, grads)


def test_no_frames_and_no_labels_cost_nothing():
    assert sw.ctc_loss(np.zeros((0, 2, 3)), [[], []]).tolist() == [0, 0]


@pytest.mark.parametrize("mask", [-np.inf, -1e30, np.finfo("float32").min])
def test_a_masked_class_is_as_good_as_absent(logits, expected, mask):
    masked = np.concatenate([logits, np.full((6, 3, 1), mask)], 2).astype("float32")
    result = sw.ctc_loss_and_grad(masked, LABELS, FRAMES)
    assert_ctc(result, expected[0], np.pad(expected[1], [(0, 0), (0, 0), (0, 1)]))


def test_nan_spoils_only_its_own_sequence(logits, expected):
    logits[1, 1, 2] = np.nan
    losses = expected[0]
    losses[1] = np.nan
    assert_close(sw.ctc_loss(logits, LABELS, FRAMES, zero_infinity=True), losses, scale=10)


@pytest.mark.parametrize("margin", [17, 40, 400])
def test_a_sure_prediction_has_no_negative_loss_and_no_gradient(margin):
    logits = margin * np.eye(3, dtype="float32")[[1, 0, 2, 2]][:, None]
    loss, grad = sw.ctc_loss_and_grad(logits, [[1, 2]])
    assert 0 <= loss.item() < 1e-5
    assert np.abs(grad.numpy()).max() < 1e-5


@pytest.mark.parametrize(("frames", "count"), [(20_000, 3), (3_000, 1_000)])
def test_long_uniform_input_counts_its_paths(frames, count):
    # Without repeated labels there are C(T + L, 2 L) paths, each of probability 4^-T.
    loss = sw.ctc_loss(np.zeros((frames, 1, 4), "float32"), [[1 + i % 3 for i in range(count)]])
    assert_close(loss, [frames * math.log(4) - math.log(math.comb(frames + count, 2 * count))])


@pytest.mark.parametrize("scale", [1, 100])
def test_float32_keeps_its_digits_on_long_input(scale):
    logits = scale * random(4_000, 1, 8)
    targets = np.random.default_rng(1).integers(1, 8, (1, 300))
    narrow = sw.ctc_loss_and_grad(logits, targets)[1].numpy()
    exact = sw.ctc_loss_and_grad(logits.astype("float64"), targets)[1].numpy()
    assert np.abs(narrow - exact).max() < 1e-5  # the promised bound


@pytest.mark.usefixtures("restores_threads")
def test_the_bits_do_not_depend_on_the_thread_count():
    logits, targets = random(200, 8, 30), np.random.default_rng(1).integers(1, 30, (8, 40))
    sw.set_num_threads(1)
    alone = sw.ctc_loss_and_grad(logits, targets, reduction="mean")
    sw.set_num_threads(3)
    for result, same in zip(sw.ctc_loss_and_grad(logits, targets, reduction="mean"), alone, strict=True):
        assert_equal(result, same)
