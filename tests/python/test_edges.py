"""Infinities, NaN, large offsets, empty and 0-D input, rounding, and results in place."""

import numpy as np
import pytest

import numpy_reference as reference
import sternway as sw
from numpy_reference import FLOATING, assert_close, assert_equal, random

INF, NAN = np.inf, np.nan
WIDTHS = [1, 5, 8, 29, 601]


@pytest.fixture(params=FLOATING)
def dtype(request):
    return request.param


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("axis", [0, 1])
def test_slices_with_infinities_and_nan(dtype, width, axis):
    rows = np.full((4, width), -INF)
    rows[1:, -1] = [3, INF, NAN]
    one_hot = np.eye(width)[-1]

    def laid_out(array):
        return np.ascontiguousarray(array if axis == 1 else np.transpose(array))

    x = sw.tensor(laid_out(rows), dtype)
    zeros, nans = np.zeros(width), np.full(width, NAN)
    np.testing.assert_equal(sw.softmax(x, axis).tolist(), laid_out([nans, one_hot, nans, nans]))
    np.testing.assert_equal(sw.softmax(x, axis, safe=True).tolist(), laid_out([zeros, one_hot, nans, nans]))
    np.testing.assert_equal(sw.log_softmax(x, axis).tolist(), laid_out([nans, rows[1] - 3, nans, nans]))
    y = sw.logsumexp(x, axis)
    np.testing.assert_equal(y.tolist(), [-INF, 3, INF, NAN])
    grad = sw.logsumexp_grad(x, y, [1.0] * 4, axis)
    np.testing.assert_equal(grad.tolist(), laid_out([zeros, one_hot, nans, nans]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("offset", [-8e6, 200, 8e6])
def test_a_large_offset_costs_no_digits(width, offset):
    steps = np.arange(width) % 7.0
    x = (steps + offset).astype("float32")
    assert_close(sw.log_softmax(x), reference.log_softmax(steps))
    assert_close(sw.softmax(x), reference.softmax(steps), scale=0)
    assert_close(sw.logsumexp(x), np.log(np.exp(steps).sum()) + offset)
    assert_close(sw.logsumexp_grad(x, sw.logsumexp(x), 1.0), reference.softmax(steps), scale=0)


def test_nothing_is_clipped(dtype):
    assert sw.log_softmax(sw.tensor([0, -96, -4096], dtype)).tolist()[1:] == [-96, -4096]


@pytest.mark.parametrize(
    ("function", "value", "slope"), [(sw.softmax, 1, 0), (sw.log_softmax, 0, 0), (sw.logsumexp, 3, 1)]
)
def test_zero_dimensions(dtype, function, value, slope):
    x = sw.tensor(3, dtype, requires_grad=True)
    y = function(x)
    y.backward()
    assert (y.shape, y.item(), x.grad.item()) == ((), value, slope)


def test_empty_slices(dtype):
    x = sw.empty((2, 0, 3), dtype)
    assert sw.softmax(x, 1).shape == (2, 0, 3)
    assert sw.logsumexp(x, 1).tolist() == [[-INF] * 3] * 2
    assert sw.logsumexp(x, 2).shape == (2, 0)
    assert sw.logsumexp(x).item() == -INF


@pytest.mark.parametrize("target", ["int8", "uint8", "int16", "int32", "int64"])
def test_casts_to_integers_truncate_and_saturate(dtype, target):
    limits = np.iinfo(target)
    x = sw.tensor([INF, -INF, NAN, 1e30, -1e30, 2.75, -0.75] * 5, dtype)
    assert sw.cast(x, target).tolist() == [limits.max, limits.min, 0, limits.max, limits.min, 2, 0] * 5


@pytest.mark.parametrize(("half", "infinity"), [("float16", 0x7C00), ("bfloat16", 0x7F80)])
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.usefixtures("bfloat16")
def test_casts_to_half_types_round_once_to_even(half, infinity, source):
    bits = np.arange(infinity, dtype=np.uint16)
    values = reference.wide(bits.view(half))
    assert_equal(sw.cast(bits.view(half), source), values.astype(source))
    ties = ((values[:-1] + values[1:]) / 2).astype(source)
    below = bits[:-1]
    for x, expected in [
        (np.nextafter(ties, ties.dtype.type(0)), below),
        (ties, below + below % 2),
        (np.nextafter(ties, ties.dtype.type(INF)), below + 1),
    ]:
        np.testing.assert_array_equal(sw.cast(x, half).numpy().view(np.uint16), expected)


@pytest.mark.parametrize("function", [sw.softmax, sw.log_softmax, sw.assign])
def test_in_place(function):
    x = random(5, 29)
    expected = function(x)
    function(x, out=x)
    assert_equal(expected, x)


@pytest.mark.parametrize("function", [sw.softmax_grad, sw.log_softmax_grad])
@pytest.mark.parametrize("overwritten", [0, 1])
def test_gradients_in_place(function, overwritten):
    inputs = [random(5, 29), random(5, 29, seed=1)]
    expected = function(*inputs)
    function(*inputs, out=inputs[overwritten])
    assert_equal(expected, inputs[overwritten])


@pytest.mark.parametrize("name", ["softmax_grad", "log_softmax_grad", "logsumexp_grad"])
def test_out_is_never_the_forward_result(name):
    x, dx = np.log([0.25, 0.75]), np.full(2, 7.0)
    arguments, expected = {
        "softmax_grad": ({"y": [0.25, 0.75], "out_grad": [1, 0]}, [0.1875, -0.1875]),
        "log_softmax_grad": ({"y": x, "out_grad": [1, 0]}, [0.75, -0.75]),
        "logsumexp_grad": ({"x": x, "y": 0.0, "out_grad": 2}, [0.5, 1.5]),
    }[name]
    getattr(sw, name)(**arguments, out=dx)
    np.testing.assert_allclose(dx, expected)
    del arguments["y"]
    with pytest.raises(TypeError, match="required argument 'y'"):
        getattr(sw, name)(**arguments, out=dx)


def test_a_cast_of_equal_width_in_place():
    x = np.arange(40, dtype="float32")
    sw.cast(x, "int32", out=x.view("int32"))
    assert x.view("int32").tolist() == list(range(40))


@pytest.mark.parametrize(
    ("source", "target"), [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:])]
)
def test_overlapping_memory_is_read_before_it_is_written(source, target):
    x = np.arange(100.0)
    expected = x[source].copy()
    sw.assign(x[source], out=x[target])
    np.testing.assert_array_equal(x[target], expected)


@pytest.mark.parametrize("axis", [np.int8(1), np.array(-1), np.array([1], "int32"), sw.tensor([1])])
def test_the_axis_of_concat_may_be_an_array(axis):
    assert sw.concat([[[1]], [[2, 3]]], axis).tolist() == [[1, 2, 3]]


def test_concat_takes_any_number_of_inputs():
    xs = [np.full((2, i % 3), i) for i in range(500)]
    assert_equal(sw.concat(xs, 1), np.concatenate(xs, 1))


def test_split_by_count_by_sections_and_into_out():
    x = np.arange(6)
    assert [piece.tolist() for piece in sw.split(x, 3)] == [[0, 1], [2, 3], [4, 5]]
    assert [piece.tolist() for piece in sw.split(x, np.array([1, -1, 0]))] == [[0], [1, 2, 3, 4, 5], []]
    first, second = sw.zeros(3, "int64"), np.zeros(3, "int64")
    assert sw.split(x, 2, out=[first, second])[0] is first
    assert (first.tolist(), second.tolist()) == ([0, 1, 2], [3, 4, 5])


def test_shapes_are_inferred_on_meta_past_32_bits():
    x = sw.empty((2**20, 2**20), "float16", "meta")
    frames = sw.frame(x, 400, 160, pad=(0, 64), frames_first=True)
    assert (frames.shape, frames.dtype, frames.device) == ((2**20, 6552, 400), "float16", "meta")
    loss, grad = sw.ctc_loss_and_grad(sw.empty((9, 2, 5), "bfloat16", "meta"), [[1], [2]])
    assert (loss.shape, loss.dtype, grad.shape, grad.dtype) == ((2,), "float32", (9, 2, 5), "bfloat16")
    ragged = sw.Ragged(sw.empty((3, 4), device="meta"), [0, 1, 3])
    assert sw.concat([ragged, ragged]).row_splits == [[0, 1, 3, 4, 6]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [16, 29, 100, 131])
def test_equal_rows_get_equal_bits_wherever_they_stand(dtype, width):
    for x, upstream in np.random.default_rng(width).standard_normal((20, 2, 1, width)).astype(dtype):
        x, upstream = np.repeat(x, 7, 0), np.repeat(upstream, 7, 0)
        y = sw.softmax(x)
        for result in (y, sw.log_softmax(x), sw.logsumexp(x, 1), sw.softmax_grad(y, upstream)):
            assert (result.numpy() == result.numpy()[0]).all()
