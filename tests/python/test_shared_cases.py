"""Inputs of the kinds that users report against other libraries, with exact answers."""

import numpy as np
import pytest

import sternway as sw
from numpy_reference import FLOATING, assert_close

OPERATORS = ["cast", "concat", "ctc_loss", "frame", "log_softmax", "logsumexp", "overlap_add", "softmax"]
INTEGER_INPUTS = {"targets", "input_lengths", "target_lengths"}
# Their cases are in test_align.py and test_decode.py.
TESTED_ELSEWHERE = {"ctc_align", "ctc_greedy_decode", "ctc_beam_decode"}


def numbers(data):
    """Infinities and NaN are written as strings."""
    return np.array(data, dtype=object).astype(np.float64)


def argument(case, name, data):
    if name == "xs":
        shapes = case.get("shapes", {}).get(name) or [np.shape(item) for item in data]
        pairs = zip(data, shapes, strict=True)
        return [sw.tensor(numbers(item).reshape(shape), case["dtype"]) for item, shape in pairs]
    array = np.array(data, np.int64) if name in INTEGER_INPUTS else numbers(data)
    if name in case.get("tile", {}):
        array = np.tile(array, case["tile"][name])
    return array if name in INTEGER_INPUTS else sw.tensor(array, case["dtype"], requires_grad=True)


def check(case):
    function = getattr(sw, case["op"])
    inputs = [argument(case, name, data) for name, data in case["inputs"].items()]
    expected = dict(case["expect"])
    if "error" in expected:
        with pytest.raises(sw.Error) as caught:
            function(*inputs, **case["kwargs"])
        assert all(word in str(caught.value) for word in expected["error"]), caught.value
        return

    result = function(*inputs, **case["kwargs"])
    out = numbers(expected.pop("out")) if "out" in expected else numbers(expected.pop("out_all"))
    out = np.broadcast_to(out, result.shape) if "out_all" in case["expect"] else out
    if case["op"] == "cast" or result.dtype not in FLOATING:
        np.testing.assert_array_equal(result.tolist(), out)
    else:
        assert_close(result, out, scale=0)
    if not expected:
        return

    result.backward(sw.tensor(np.broadcast_to(case.get("out_grad", 1.0), result.shape), result.dtype))
    grad = inputs[0].grad
    if "grad" in expected:
        assert_close(grad, numbers(expected.pop("grad")))
    for frame, values in expected.pop("grad_at_frames", {}).items():
        # The bound that CTC promises on long input.
        np.testing.assert_allclose(grad.numpy()[int(frame)], values, rtol=0, atol=1e-5)
    assert not expected


@pytest.mark.parametrize("op", OPERATORS)
def test_cases(shared_cases, op):
    for case in shared_cases[op]:
        print(case["id"])  # pytest shows it on a failure
        check(case)


def test_no_operator_is_left_out(shared_cases):
    assert set(shared_cases) == {*OPERATORS, *TESTED_ELSEWHERE}
