"""Bad input gets one of our errors, which names the operator, the argument and its value."""

import numpy as np
import pytest

import sternway as sw

X = np.zeros((2, 3), "float32")
LOGITS = np.zeros((4, 2, 3), "float32")
TARGETS = [[1], [2]]

BAD_VALUES = {
    "softmax: axis is 2": lambda: sw.softmax(X, 2),
    "softmax: axis is 4294967296": lambda: sw.softmax(X, 2**32),
    "softmax: x has 9 axes": lambda: sw.softmax(np.zeros([1] * 9)),
    "softmax: out has shape [3, 2]": lambda: sw.softmax(X, out=X.T.copy()),
    "softmax: out is read-only": lambda: sw.softmax(X, out=np.broadcast_to(X, X.shape)),
    "softmax: axis is 0, which runs across": lambda: sw.softmax(sw.Ragged(X, [0, 2]), 0),
    "softmax_grad: out_grad has shape [3]": lambda: sw.softmax_grad(X, X[0]),
    "logsumexp: axis is [1, -1]": lambda: sw.logsumexp(X, [1, -1]),
    "logsumexp: axis has 9 entries": lambda: sw.logsumexp(X, range(9)),
    "frame: frame_length is 4": lambda: sw.frame(X, 4, 1),
    "frame: frame_length is 18446744073709551616": lambda: sw.frame(X, 2**64, 1),
    "frame: hop_length is 0": lambda: sw.frame(X, 1, 0),
    "frame: pad is (1,)": lambda: sw.frame(X, 1, 1, pad=(1,)),
    "overlap_add: axis is 1": lambda: sw.overlap_add(X, 1, 1),
    "concat: xs is empty": lambda: sw.concat([]),
    "concat: xs[0] is 0-D": lambda: sw.concat([1.0, 2.0]),
    "concat: xs[1] has shape [3, 2]": lambda: sw.concat([X, X.T]),
    "concat: axis is -3": lambda: sw.concat([X[:0], X[:0]], -3),
    "concat: axis has shape [2]": lambda: sw.concat([X], np.array([0, 1])),
    "concat_grad: needed has 0 flags": lambda: sw.concat_grad([X], X, needed=[]),
    "split: num_or_sections is 2": lambda: sw.split(X, 2, 1),
    "split: out holds 0 tensors": lambda: sw.split(X, 2, out=[]),
    "assign: out holds 0 tensors": lambda: sw.assign([X], out=[]),
    "ctc_loss: targets[1][0] is 3": lambda: sw.ctc_loss(LOGITS, [[1], [3]]),
    "ctc_loss: targets[0][0] is -1": lambda: sw.ctc_loss(LOGITS, [[-1], [1]]),
    "ctc_loss: targets[1][0] is 2, which is the blank": lambda: sw.ctc_loss(LOGITS, TARGETS, blank=-1),
    "ctc_loss: input_lengths[1] is 5": lambda: sw.ctc_loss(LOGITS, TARGETS, [4, 5]),
    "ctc_loss: target_lengths[0] is 2": lambda: sw.ctc_loss(LOGITS, TARGETS, None, [2, 1]),
    "ctc_loss: reduction is 'max'": lambda: sw.ctc_loss(LOGITS, TARGETS, reduction="max"),
    "ctc_loss_and_grad: out holds 1 tensors": lambda: sw.ctc_loss_and_grad(LOGITS, TARGETS, out=[X]),
    "Ragged: row_splits[0][0] is 1": lambda: sw.Ragged(X, [1, 2]),
    "Ragged: row_splits[0][2] is 1": lambda: sw.Ragged(X, [0, 2, 1, 2]),
    "Ragged: row_splits[0] ends at 3": lambda: sw.Ragged(X, [[0, 3], [0, 1, 2]]),
    "SelectedRows: rows[1] is 4": lambda: sw.SelectedRows([0, 4], X, 4),
    "tensor: data (list) cannot be read": lambda: sw.tensor([[1], [2, 3]]),
    "tensor: device: 'gpu'": lambda: sw.tensor(X, device="gpu"),
    r"tensor: device: 'cpu\x00'": lambda: sw.tensor(X, device="cpu\0"),
    "zeros: shape is [-1]": lambda: sw.zeros(-1),
    "item: the tensor has shape [2, 3]": lambda: sw.tensor(X).item(),
    "numpy: the tensor is on meta": lambda: sw.empty(1, device="meta").numpy(),
    "backward: this tensor depends on none": lambda: sw.tensor(X).backward(),
    "backward: grad holds 0 tensors": lambda: sw.TensorArray([X]).backward([]),
    "stream: stream is -5": lambda: sw.stream(-5, "cpu"),
    "set_num_threads: ": lambda: sw.set_num_threads(0),
}

BAD_TYPES = {
    "softmax: x is None": lambda: sw.softmax(None),
    "softmax: x is 'text'": lambda: sw.softmax("text"),
    "softmax: x has dtype uint16": lambda: sw.softmax(np.ones(3, "uint16")),
    "softmax: x has dtype object": lambda: sw.softmax(X.astype(object)),
    "softmax: x has dtype datetime64[s]": lambda: sw.softmax(np.zeros(2, "M8[s]")),
    "tensor: data has dtype datetime64[Y]": lambda: sw.tensor(np.datetime64("2020")),
    "tensor: data has dtype timedelta64[s]": lambda: sw.tensor(np.timedelta64(3, "s")),
    "softmax: there is no kernel for dense int32": lambda: sw.softmax(X.astype("int32")),
    "softmax: axis is 1.0": lambda: sw.softmax(X, 1.0),
    "softmax: axis is True": lambda: sw.softmax(X, True),
    "softmax: safe is 'no'": lambda: sw.softmax(X, safe="no"),
    "softmax: out is [0.0]": lambda: sw.softmax(X, out=[0.0]),
    "softmax: out has dtype float64": lambda: sw.softmax(X, out=np.zeros((2, 3))),
    "softmax_grad: out_grad is None": lambda: sw.softmax_grad(X, None),
    "logsumexp: axis[1] is None": lambda: sw.logsumexp(X, [0, None]),
    "frame: pad is 1": lambda: sw.frame(X, 1, 1, pad=1),
    "concat: xs is ": lambda: sw.concat(X),
    "concat: xs[1] has dtype uint16": lambda: sw.concat([X, X.astype("uint16")]),
    "concat: xs[1] is dense float64": lambda: sw.concat([X, X.astype("float64")]),
    "cast: dtype is 'float8'": lambda: sw.cast(X, "float8"),
    "cast: dtype is 'uint32'": lambda: sw.cast(X, np.uint32),
    r"cast: dtype is 'int8\x00'": lambda: sw.cast(X, "int8\0"),
    r"cast: dtype is 'é\ud800'": lambda: sw.cast(X, "é\ud800"),
    "cast: dtype is ''": lambda: sw.cast(X, ""),
    "cast: dtype is None": lambda: sw.cast(X, None),
    "ctc_loss: targets is None": lambda: sw.ctc_loss(LOGITS, None),
    "ctc_loss: targets[1][0] is 2.5": lambda: sw.ctc_loss(LOGITS, [[1], [2.5]]),
    "ctc_loss: targets has dtype float32": lambda: sw.ctc_loss(LOGITS, X),
    "Ragged: row_splits is 2": lambda: sw.Ragged(X, 2),
    "Ragged.to_padded: padding_value is 'a'": lambda: sw.Ragged(X, [0, 2]).to_padded("a"),
    "TensorArray: items[1] is {}": lambda: sw.TensorArray([X, {}]),
    "TensorArray: items is a int": lambda: sw.TensorArray(3),
    "tensor: requires_grad is True": lambda: sw.tensor([1], requires_grad=True),
    "tensor: device is 0": lambda: sw.tensor(X, device=0),
    "tensor: data is Ragged": lambda: sw.tensor(sw.Ragged(X, [0, 2])),
    "grad: the new value is 1": lambda: setattr(sw.tensor(X), "grad", 1),
    "backward: grad is a int": lambda: sw.TensorArray([X]).backward(3),
    "len: the tensor is 0-D": lambda: len(sw.tensor(1)),
    "stream: stream is 'fast'": lambda: sw.stream("fast", "cpu"),
}

TOO_LARGE = {
    "empty: a float32 tensor of shape [1152921504606846976] does not fit": lambda: sw.empty(2**60),
    "zeros: the size of a float32 tensor": lambda: sw.zeros((2**40, 2**40)),
    "overlap_add: ": lambda: sw.overlap_add(X, 2**58),
    "SelectedRows.to_dense: ": lambda: sw.SelectedRows([0, 1], X, 2**58).to_dense(),
}


@pytest.mark.parametrize(
    ("builtin", "opening", "call"),
    [
        pytest.param(builtin, opening, call, id=opening)
        for builtin, table in [(ValueError, BAD_VALUES), (TypeError, BAD_TYPES), (MemoryError, TOO_LARGE)]
        for opening, call in table.items()
    ],
)
def test_bad_input(builtin, opening, call):
    with pytest.raises(builtin) as caught:
        call()
    assert isinstance(caught.value, sw.Error)
    assert str(caught.value).startswith(opening)


def test_a_refused_call_leaves_its_outputs_untouched():
    loss, grad = np.full(2, 7, "float32"), np.full_like(LOGITS, 7)
    with pytest.raises(sw.ValueError, match="targets"):
        sw.ctc_loss_and_grad(LOGITS, [[1], [9]], out=(loss, grad))
    assert {*loss, *grad.flat} == {7}


def test_a_missing_gpu_says_why():
    missing = f"cuda:{len(sw.devices()) - 1}"
    for ask in [sw.tensor(X).to, sw.synchronize, lambda device: sw.stream(0, device)]:
        with pytest.raises(RuntimeError, match=rf"{missing} is not available: \w+") as caught:
            ask(missing)
        assert isinstance(caught.value, sw.DeviceError)


def test_a_value_that_was_never_initialised_is_refused():
    with pytest.raises(sw.TypeError, match="softmax: x is"), pytest.warns(RuntimeWarning):
        sw.softmax(sw.Ragged.__new__(sw.Ragged))


def test_results_that_share_memory_are_refused():
    out = np.zeros(4)
    with pytest.raises(sw.ValueError, match=r"split: out\[1\] shares memory with out\[0\]"):
        sw.split(np.arange(4.0), 2, out=[out[:2], out[1:3]])
    assert not out.any()
    sw.split(np.arange(4.0), 2, out=[out[::2], out[1::2]])
    assert out.tolist() == [0, 2, 1, 3]


def test_a_dense_out_cannot_take_a_row_sparse_result():
    out = np.zeros((2, 1))
    with pytest.raises(sw.ValueError, match="assign: out is dense"):
        sw.assign(sw.SelectedRows([1, 0], [[1.0], [2.0]], 2), out=out)
    assert not out.any()
