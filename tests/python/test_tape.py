"""Gradients through `backward`."""

import threading

import numpy as np
import pytest

import sternway as sw
from numpy_reference import random

FUNCTIONS = {
    "softmax": lambda x: sw.softmax(x, 0),
    "log_softmax": lambda x: sw.log_softmax(x, 1),
    "logsumexp": lambda x: sw.logsumexp(x, [0, 2], keepdim=True),
    "frame": lambda x: sw.frame(x, 2, 3, pad=(1, 2)),
    "overlap_add": lambda x: sw.overlap_add(x, 3, 0),
    "concat": lambda x: sw.concat([x, np.ones((4, 1, 3)), x], 1),
    "split": lambda x: sw.split(x, [1, 2], -1)[1],
    "cast": lambda x: sw.cast(x, "float64"),
    "assign": sw.assign,
    "ctc_loss": lambda x: sw.ctc_loss(x, [[1, 1], [2]], [4, 3]),
    "ctc_loss of weights": lambda x: sw.ctc_loss(x, [[1], [2]], from_logits=False, reduction="mean"),
    "padding": lambda x: sw.Ragged.from_padded(x, [2, 0, 1, 2]).to_padded(),
    "rows": lambda x: sw.SelectedRows([2, 0, 2, 5], x, 6).merge().to_dense(),
}


def leaf(data):
    return sw.tensor(data, requires_grad=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_finite_differences(name):
    function, point = FUNCTIONS[name], random(4, 2, 3, dtype="float64")
    x = leaf(point)
    y = function(x)
    weights = random(*y.shape, dtype="float64", seed=1)
    y.backward(weights)

    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [
        np.sum(weights * (function(point + h).numpy() - function(point - h).numpy())) / 2e-5 for h in steps
    ]
    # Central differences are off by the square of the step, and by rounding divided by it: 1e-10 each.
    np.testing.assert_allclose(x.grad.numpy().ravel(), slopes, rtol=0, atol=1e-8)


def test_gradients_add_up_until_cleared():
    x = leaf([1.0, 2.0])
    sw.assign(x).backward()
    sw.cast(x, "float16").backward([2, 3])
    assert (x.grad.tolist(), x.grad.dtype) == ([3, 4], "float64")
    x.grad = None
    assert x.grad is None


def test_row_sparse_gradients_stay_sparse():
    x = leaf(np.zeros((1000, 2)))
    sw.assign(x).backward(sw.SelectedRows([7], np.ones((1, 2)), 1000))
    sw.assign(x).backward(sw.SelectedRows([3, 7], np.ones((2, 2)), 1000))
    merged = x.grad.merge()
    assert (merged.rows, merged.values.tolist(), merged.height) == ([3, 7], [[1, 1], [2, 2]], 1000)


def test_a_gradient_is_of_its_values_kind():
    array = sw.TensorArray([sw.Ragged(leaf([1.0]), [0, 1]), sw.SelectedRows([2], leaf([1.0]), 3), [1.0]])
    sw.assign(array).backward([[5.0], None, None])
    ragged, sparse, constant = array.grad
    assert (ragged.row_splits, ragged.values.tolist()) == ([[0, 1]], [5])
    assert (sparse.rows, sparse.height, sparse.values.tolist(), constant) == ([2], 3, [1], None)
    array.grad = None
    assert array.grad == (None, None, None)


def test_a_bad_gradient_for_one_item_changes_no_other():
    array = sw.TensorArray([leaf([1.0]), sw.Ragged(leaf([1.0]), [0, 1])])
    with pytest.raises(sw.ValueError, match=r"grad has shape \[2\]"):
        array.backward([[2.0], [3.0, 4.0]])
    assert array.grad == (None, None)
    array.backward([[2.0], [3.0]])
    assert (array.grad[0].tolist(), array.grad[1].values.tolist()) == ([2], [3])


def test_detach_and_tensor_leave_the_tape():
    y = sw.assign(leaf([1.0]))
    assert [y.requires_grad, y.detach().requires_grad, sw.tensor(y).requires_grad] == [True, False, False]


def test_no_grad_nests_and_belongs_to_its_thread():
    x = leaf([1.0])
    seen = []

    def record():
        seen.append(sw.assign(x).requires_grad)

    with sw.no_grad():
        sw.no_grad()(record)()
        record()
        thread = threading.Thread(target=record)
        thread.start()
        thread.join()
        sw.assign([2.0], out=x)
    record()
    assert (seen, x.item()) == ([False, False, True, True], 2)


def test_changing_a_saved_tensor_is_an_error_at_backward():
    x = leaf(random(3))
    y = sw.softmax(x)
    sw.assign(random(3), out=y.detach())
    with pytest.raises(sw.ValueError, match=r"softmax saved .* modified in place"):
        y.backward()
    assert x.grad is None


def test_create_graph_gives_a_hessian_vector_product():
    values, vector = random(3), np.array([1.0, -2.0, 0.5])
    x = sw.tensor(values, "float64", requires_grad=True)
    sw.logsumexp(x).backward(create_graph=True)
    grad, x.grad = x.grad, None
    grad.backward(vector)
    p = grad.numpy()
    np.testing.assert_allclose(x.grad.numpy(), (np.diag(p) - np.outer(p, p)) @ vector)
    with pytest.raises(sw.ValueError, match="create_graph"):
        x.grad.backward()


def test_writing_a_saved_tensor_through_another_array_is_noticed():
    x = sw.tensor(np.arange(6.0).reshape(3, 1, 2), requires_grad=True)
    buffer, targets = np.empty(x.shape), np.array([[1]])
    results = [sw.softmax(x, out=buffer), sw.softmax(x), sw.ctc_loss(x, targets)]
    for result, saved in zip(results, [buffer, results[1].numpy(), targets], strict=True):
        result.backward()
        sw.assign(np.ones_like(saved), out=saved)
        with pytest.raises(sw.ValueError, match="modified in place"):
            result.backward()


@pytest.mark.parametrize("shared", ["before", "after"])
def test_refilling_memory_through_numpy_leaves_the_gradient_as_it_was(shared):
    def gradient(refill):
        x = leaf(random(6, 2, 4, dtype="float64"))
        labels = [np.array([[1, 2], [3, 1]]), np.array([6, 5]), np.array([2, 1])]
        y = sw.log_softmax(x)
        arrays = [*labels, y.numpy()] if shared == "before" else labels
        loss = sw.ctc_loss(y, *labels, from_logits=False, reduction="sum")
        if refill:
            for array in [*arrays, y.numpy(), np.from_dlpack(x.detach())]:
                array[...] = 1
        loss.backward()
        return x.grad.tolist()

    assert gradient(refill=True) == gradient(refill=False)
