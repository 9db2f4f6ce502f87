"""Values compare, format, index, copy and pickle as Python's own do."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
from numpy_reference import DTYPES, assert_equal, random

STORED = Path(__file__).with_name("stored_values.pickle")


def alignment(target=(1, 2)):
    scores = np.log([[0.1, 0.8, 0.1], [0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])
    return sw.ctc_align(scores[:, None], list(target))


def test_tensors_compare_element_by_element():
    assert sw.tensor(1.5) == sw.tensor(1.5) == 1.5
    assert not sw.tensor(1.5) != sw.tensor(1.5, "bfloat16")  # noqa: SIM202
    assert sw.tensor(1) < sw.tensor(1.5) <= 1.5 < sw.tensor([2])
    assert (sw.tensor([1.0, np.nan, 3.0]) == [1, np.nan, 2]).tolist() == [True, False, False]
    assert (np.arange(2) >= sw.tensor([[0], [1]])).tolist() == [[True, True], [False, True]]
    assert sw.tensor(2**62 + 1) != sw.tensor(2**62)
    assert sw.tensor(1) != "1"


def test_a_tensor_compares_with_another_librarys(torch):
    assert (sw.tensor([1, 2]) == torch.tensor([1, 3])).tolist() == [True, False]


def test_a_tensor_is_still_a_key():
    first, second = sw.zeros(3), sw.zeros(3)
    assert {first: 1, second: 2}[second] == 2


def test_other_values_are_equal_when_their_parts_are():
    rows = random(3, 2)
    assert sw.Ragged(rows, [0, 1, 3]) == sw.Ragged(rows.copy(), [0, 1, 3])
    assert sw.Ragged(rows, [0, 1, 3]) != sw.Ragged(rows, [0, 2, 3])
    assert sw.Ragged(rows, [0, 1, 3]) != sw.Ragged(-rows, [0, 1, 3])
    assert sw.SelectedRows([0, 4, 2], rows, 5) == sw.SelectedRows([0, 4, 2], rows.copy(), 5)
    assert sw.SelectedRows([0, 4, 2], rows, 5) != sw.SelectedRows([0, 4, 2], rows, 6)
    assert alignment() == alignment() != alignment([1])
    assert len({sw.Ragged(rows, [0, 3]), sw.Ragged(rows.copy(), [0, 3]), alignment(), alignment()}) == 2
    assert sw.TensorArray([rows, None]) == sw.TensorArray([rows.copy(), None]) != sw.TensorArray([rows, rows])
    assert sw.TensorArray([rows]) != sw.TensorArray([-rows])
    with pytest.raises(sw.TypeError, match="Ragged and Tensor cannot be compared"):
        _ = sw.Ragged(rows, [0, 3]) == sw.tensor(rows)


def test_one_element_formats_as_a_number():
    loss = sw.ctc_loss(sw.tensor(np.zeros((1, 1, 2)), requires_grad=True), [[1]])
    assert f"{loss:.3f} {sw.tensor(7):03d} {sw.tensor(0.5, 'bfloat16'):.0%}" == "0.693 007 50%"
    assert f"{sw.zeros(2)}" == str(sw.zeros(2))
    with pytest.raises(sw.TypeError, match=r"shape \[2\], but must hold one element"):
        f"{sw.zeros(2):.3f}"


KEYS = [
    *[0, -1, np.int32(2), (1, -2), (1, 2, 3), (), ..., (..., 1), (0, ..., 1), (0, 1, 2, ...)],
    *[np.s_[1:], np.s_[::-1, 1], np.s_[:, 9:], np.s_[5:0:-2, :, ::3], np.s_[:: 2**70], np.s_[-9:-8:-1]],
]


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_an_index_selects_what_it_does_in_numpy(key):
    array = random(5, 4, 3, dtype="float64").T
    assert_equal(sw.tensor(array)[key], array[key])

    x = sw.tensor(array, requires_grad=True)
    upstream, expected = np.asarray(array[key] + 1), np.zeros_like(array)
    x[key].backward(upstream)
    expected[key] = upstream
    assert_equal(x.grad, expected)


def test_a_part_shares_memory():
    x = sw.zeros((2, 3))
    sw.assign(np.ones(3, np.float32), out=x[1])
    assert [row.tolist() for row in x] == [[0, 0, 0], [1, 1, 1]]
    assert alignment().paths[0].tolist() == [1, 0, 2]


@pytest.mark.parametrize("key", [2, -3, (0, 3), (0, 0, 0), 2**70])
def test_an_index_out_of_range_is_an_error(key):
    with pytest.raises(IndexError, match="index: it"):
        sw.zeros((2, 3))[key]


@pytest.mark.parametrize("key", [True, None, 0.0, [0], np.array([0]), "0", (..., ...)], ids=repr)
def test_other_kinds_of_index_are_refused(key):
    with pytest.raises(sw.TypeError, match="must be integers, slices"):
        sw.zeros((2, 3))[key]


def test_a_ragged_value_gives_its_sequences():
    nested = sw.Ragged(np.arange(6), [[0, 1, 3], [0, 2, 2, 6]])
    assert [[inner.tolist() for inner in outer] for outer in nested] == [[[0, 1]], [[], [2, 3, 4, 5]]]
    assert nested[-1] == sw.Ragged(np.arange(2, 6), [0, 0, 4])


def samples():
    """What stored_values.pickle holds. Leave both as they are, and put new kinds in a new file."""
    grid = np.arange(6).reshape(2, 3)
    trained = sw.tensor([0.5, -2.0], requires_grad=True)
    trained.backward([3.0, 4.0])
    return {
        **{dtype: sw.cast(grid, dtype) for dtype in DTYPES},
        "scalar": sw.tensor(-np.inf),
        "empty": sw.zeros((0, 2)),
        "strided": sw.tensor(grid.T[::-1]),
        "meta": sw.empty((2**20, 2**20), device="meta"),
        "leaf": trained,
        "ragged": sw.Ragged(np.arange(6.0), [[0, 1, 3], [0, 2, 2, 6]]),
        "rows": sw.SelectedRows([4, 1], grid / 2, 5),
        "array": sw.TensorArray([sw.tensor(grid), None]),
        "alignment": sw.ctc_align(np.array([[[-2.0, -0.5]], [[-0.25, -3.0]]]), [1]),
    }


def described(value):
    """Everything that a value holds, as plain Python data."""
    if isinstance(value, sw.Tensor):
        elements = None if value.device == "meta" else value.tolist()
        return value.dtype, value.shape, value.device, elements, value.requires_grad, described(value.grad)
    if isinstance(value, sw.Ragged):
        return "Ragged", described(value.values), value.row_splits
    if isinstance(value, sw.SelectedRows):
        return "SelectedRows", described(value.values), value.rows, value.height
    if isinstance(value, sw.Alignment):
        return "Alignment", described(value.paths), described(value.scores), value.spans(0)
    if isinstance(value, sw.TensorArray):
        return "TensorArray", *map(described, value)
    if isinstance(value, dict):
        return {name: described(each) for name, each in value.items()}
    assert value is None
    return None


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_keeps_everything(protocol):
    assert described(pickle.loads(pickle.dumps(samples(), protocol))) == described(samples())


def test_a_stored_pickle_opens_whole():
    assert described(pickle.loads(STORED.read_bytes())) == described(samples())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_equal(duplicate):
    assert described({name: duplicate(value) for name, value in samples().items()}) == described(samples())


def test_a_deep_copy_has_its_own_memory():
    original = sw.Ragged(np.zeros(3), [0, 3])
    sw.assign(np.ones(3), out=copy.deepcopy(original).values)
    assert original.values.tolist() == [0, 0, 0]


def test_a_pickle_keeps_the_bits_of_nan():
    bits = np.array([0x7FC01234, 0xFF800001, 0x80000000], np.uint32)
    assert_equal(pickle.loads(pickle.dumps(sw.tensor(bits.view(np.float32)))), bits.view(np.float32))


def test_a_pickled_result_leaves_the_tape_behind():
    result = sw.softmax(sw.tensor([0.0, 0.0], requires_grad=True))
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.tolist(), restored.requires_grad) == ([0.5, 0.5], False)


@pytest.mark.parametrize("wrap", [lambda x: sw.Ragged(x, [0, 2]), lambda x: sw.SelectedRows([3, 1], x, 4)])
def test_a_leaf_of_any_kind_stays_a_leaf_with_its_gradient(wrap):
    value = wrap(np.array([[1.0], [2.0]]))
    value.requires_grad = True
    value.backward(wrap(np.array([[3.0], [4.0]])))
    restored = pickle.loads(pickle.dumps(value))
    assert restored.requires_grad
    assert restored.grad == value.grad


def test_a_data_loader_worker_returns_values(torch):
    expected = [value for name, value in samples().items() if name != "array"]
    loader = torch.utils.data.DataLoader(expected, None, num_workers=1, collate_fn=copy.copy, timeout=60)
    assert list(map(described, loader)) == list(map(described, expected))
