"""Seeded properties over shapes, strides, axes and dtypes, against NumPy in float64."""

import numpy as np
import pytest

import numpy_reference as reference
import sternway as sw
from numpy_reference import DTYPES, FLOATING, assert_close, assert_equal, wide

pytest.importorskip("ml_dtypes")  # teaches NumPy the name bfloat16
hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

# Around the vector widths, and the empty axis.
EXTENTS = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 0])


def seeded(test):
    settings = hypothesis.settings(
        max_examples=80,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    @settings
    @hypothesis.given(st.data())
    def run(data):
        test(data.draw)

    return run


def shapes(draw, least_rank=1, most_rank=8):
    """At most two axes are long, so that any rank stays small."""
    rank = draw(st.integers(least_rank, most_rank))
    extents = [draw(EXTENTS if axis < 2 else st.integers(1, 2)) for axis in range(rank)]
    return tuple(draw(st.permutations(extents)))


def arrays(draw, shape, dtype, writable=False):
    """Random elements, laid out in any axis order, with gaps, reversed or broadcast."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    order = list(range(len(shape)))
    steps = [1] * len(shape)
    if draw(st.booleans()):
        order = draw(st.permutations(order))
        steps = [draw(st.sampled_from([1, 2, -1] if writable else [1, 2, -1, 0])) for _ in shape]
    room = [extent * abs(step) if step else 1 for extent, step in zip(shape, steps, strict=True)]
    values = 3 * rng.standard_normal([room[axis] for axis in order])
    stored = np.array(values if dtype in FLOATING else np.int64(values)).astype(dtype)
    view = stored.transpose(np.argsort(order))[(*(slice(None, None, step or 1) for step in steps), ...)]
    return view if writable else np.broadcast_to(view, shape)


def axes(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def call(draw, function, *arguments, **keywords):
    """Calls `function`, and half of the time again with a strided `out`, whose result is returned."""
    result = function(*arguments, **keywords)
    if draw(st.booleans()):
        out = arrays(draw, result.shape, result.dtype, writable=True)
        function(*arguments, **keywords, out=out)
        return sw.tensor(out)
    return result


def size_of_terms(array, axis=None):
    return np.abs(wide(array)).sum(axis).max(initial=1.0)


@seeded
def test_softmax_and_its_gradient(draw):
    shape, dtype = shapes(draw), draw(st.sampled_from(FLOATING))
    x, grad, axis = arrays(draw, shape, dtype), arrays(draw, shape, dtype), axes(draw, shape)
    y = call(draw, sw.softmax, x, axis)
    assert_close(y, reference.softmax(wide(x), axis), dtype, scale=0.1)
    expected = wide(y) * (wide(grad) - (wide(grad) * wide(y)).sum(axis, keepdims=True))
    assert_close(call(draw, sw.softmax_grad, y, grad, axis), expected, dtype, scale=4)


@seeded
def test_log_softmax_and_its_gradient(draw):
    shape, dtype = shapes(draw), draw(st.sampled_from(FLOATING))
    x, grad, axis = arrays(draw, shape, dtype), arrays(draw, shape, dtype), axes(draw, shape)
    y = call(draw, sw.log_softmax, x, axis)
    assert_close(y, reference.log_softmax(wide(x), axis), dtype)
    expected = wide(grad) - np.exp(wide(y)) * wide(grad).sum(axis, keepdims=True)
    assert_close(call(draw, sw.log_softmax_grad, y, grad, axis), expected, dtype, size_of_terms(grad, axis))


@seeded
def test_logsumexp_and_its_gradient(draw):
    shape, dtype, keepdim = shapes(draw), draw(st.sampled_from(FLOATING)), draw(st.booleans())
    x = arrays(draw, shape, dtype)
    chosen = draw(st.lists(st.integers(0, len(shape) - 1), unique=True))
    named = [axis - len(shape) * draw(st.booleans()) for axis in chosen]
    reduced = tuple(chosen or range(len(shape)))

    y = call(draw, sw.logsumexp, x, named, keepdim)
    with np.errstate(divide="ignore"):
        assert_close(y, np.log(np.exp(wide(x)).sum(reduced, keepdims=keepdim)), dtype, scale=4)
    grad = arrays(draw, y.shape, dtype)
    spread = wide(grad) if keepdim else np.expand_dims(wide(grad), reduced)
    expected = spread * reference.softmax(wide(x), reduced)
    assert_close(call(draw, sw.logsumexp_grad, x, y, grad, named, keepdim), expected, dtype)


@seeded
def test_frame_and_its_gradient(draw):
    shape, dtype = shapes(draw, most_rank=7), draw(st.sampled_from(DTYPES))
    axis, hop = draw(st.sampled_from([0, -1])), draw(st.integers(1, 12))
    pad = (draw(st.integers(0, 5)), draw(st.integers(int(shape[axis] == 0), 5)))
    length = draw(st.integers(1, shape[axis] + sum(pad)))
    options = {"axis": axis, "pad": pad, "frames_first": draw(st.booleans())}
    x = arrays(draw, shape, dtype)
    frames = call(draw, sw.frame, x, length, hop, **options)
    assert_equal(frames, reference.frame(x, length, hop, **options))

    if dtype in FLOATING:
        # Framing the numbers 1, 2, ... tells where each element came from, with 0 for padding.
        origins = reference.frame(np.arange(1, x.size + 1).reshape(shape), length, hop, **options)
        grad = arrays(draw, frames.shape, dtype)
        expected = np.bincount(origins.ravel(), wide(grad).ravel(), x.size + 1)[1:].reshape(shape)
        assert_close(call(draw, sw.frame_grad, x, grad, length, hop, **options), expected, dtype, scale=4)


@seeded
def test_overlap_add(draw):
    shape, dtype = shapes(draw, least_rank=2), draw(st.sampled_from(DTYPES[1:]))
    hypothesis.assume(0 not in shape)
    x, hop = arrays(draw, shape, dtype), draw(st.integers(1, 12))
    options = {"axis": draw(st.sampled_from([0, -1])), "frames_first": draw(st.booleans())}
    signal = call(draw, sw.overlap_add, x, hop, **options)
    if dtype in FLOATING:
        assert_close(signal, reference.overlap_add(wide(x), hop, **options), dtype, scale=4)
    else:
        assert_equal(signal, reference.overlap_add(x, hop, **options))


@seeded
def test_concat_is_undone_by_split_and_by_its_gradient(draw):
    shape, dtype = shapes(draw), draw(st.sampled_from(DTYPES))
    axis, sections = axes(draw, shape), draw(st.lists(EXTENTS, min_size=1, max_size=4))
    front = axis % len(shape)
    xs = [arrays(draw, (*shape[:front], extent, *shape[front + 1 :]), dtype) for extent in sections]
    joined = call(draw, sw.concat, xs, axis)
    assert_equal(joined, np.concatenate(xs, axis))

    needed = [draw(st.booleans()) for _ in xs]
    grads = sw.concat_grad(xs, joined, axis, needed=needed)
    assert [grad is not None for grad in grads] == needed
    for x, piece, grad in zip(xs, sw.split(joined, sections, axis), grads, strict=True):
        assert_equal(piece, x)
        if grad is not None:
            assert_equal(grad, x)


@seeded
def test_cast_and_assign(draw):
    source, target = draw(st.sampled_from(DTYPES)), draw(st.sampled_from(DTYPES))
    x = arrays(draw, shapes(draw, least_rank=0), source)
    assert_equal(call(draw, sw.assign, x), x)
    # NumPy leaves a negative float undefined as uint8, where we saturate.
    exact = np.maximum(wide(x), 0) if source in FLOATING and target == "uint8" else wide(x)
    through_integers = source not in FLOATING and target not in FLOATING
    assert_equal(call(draw, sw.cast, x, target), (x if through_integers else exact).astype(target))


@seeded
def test_ctc_against_every_path(draw):
    frames, batch, classes = draw(st.integers(0, 5)), draw(st.integers(1, 3)), draw(st.integers(2, 3))
    dtype, blank = draw(st.sampled_from(FLOATING)), draw(st.integers(-classes, classes - 1))
    batch_first, from_logits = draw(st.booleans()), draw(st.booleans())
    labels = st.sampled_from([label for label in range(classes) if label != blank % classes])
    targets = [draw(st.lists(labels, max_size=3)) for _ in range(batch)]
    lengths = [draw(st.integers(0, frames)) for _ in range(batch)]
    scores = arrays(draw, (frames, batch, classes), dtype)

    losses, grads = np.zeros(batch), np.zeros(scores.shape)
    for b, length in enumerate(lengths):
        losses[b], grads[:length, b] = reference.ctc_by_enumeration(
            wide(scores[:length, b]), targets[b], blank % classes, from_logits
        )
    order = (1, 0, 2) if batch_first else (0, 1, 2)
    options = {"blank": blank, "batch_first": batch_first, "from_logits": from_logits}
    loss, grad = sw.ctc_loss_and_grad(scores.transpose(order), targets, lengths, **options)
    assert_close(loss, losses, "float64" if dtype == "float64" else "float32", scale=10)
    assert_close(grad, grads.transpose(order), dtype, scale=4)


@seeded
def test_padding_round_trip(draw):
    lengths, dtype = draw(st.lists(st.integers(0, 5), min_size=1, max_size=5)), draw(st.sampled_from(DTYPES))
    values = arrays(draw, (sum(lengths), *shapes(draw, 0, 2)), dtype)
    batch_first = draw(st.booleans())
    padded = sw.Ragged.from_lengths(values, lengths).to_padded(1, batch_first)
    expected = np.ones((len(lengths), max(lengths), *values.shape[1:]), dtype)
    expected[np.arange(max(lengths)) < np.array(lengths)[:, None]] = values
    assert_equal(padded, expected if batch_first else expected.swapaxes(0, 1))
    back = sw.Ragged.from_padded(padded, lengths, batch_first)
    assert back.lengths == lengths
    assert_equal(back.values, values)
