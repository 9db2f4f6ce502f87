"""Arrays of other libraries pass in and out without a copy, and live as long as they are used."""

import array
import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest

import sternway as sw
from numpy_reference import DTYPES, assert_equal, random

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "gaps": lambda x: x[1:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], (2, 4)),
    "0-D": lambda x: x[1, 1, ...],
}

needs_numpy_2_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")


class OnlyDLPack:
    """Hides everything but the protocol."""

    def __init__(self, source):
        self.source = source

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


def address(array):
    return np.asarray(array).ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.usefixtures("bfloat16")
def test_numpy_round_trip(dtype, view):
    source = VIEWS[view](np.arange(12).reshape(3, 4).astype(dtype))
    back = sw.tensor(source, dtype, "cpu").numpy()
    assert (address(back), back.strides, back.dtype) == (address(source), source.strides, source.dtype)
    assert (back.tolist(), back.flags.writeable) == (source.tolist(), source.flags.writeable)


@pytest.mark.parametrize("code", np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?")
def test_an_array_reads_as_its_buffer_does(code):
    """The common array is read from NumPy's own fields."""

    def outcome(source):
        try:
            x = sw.tensor(source).numpy()
        except sw.TypeError:
            return None
        return x.dtype, x.shape, x.strides, x.flags.writeable, x.tolist(), x.size and address(x)

    whole = np.arange(6).astype(code)
    frozen = np.frombuffer(whole.tobytes(), code)
    warns_on_write = np.broadcast_arrays(whole, whole[None])[0]
    for source in [whole, whole[:, None], whole.reshape(2, 3)[:0], whole[2, ...], frozen, warns_on_write]:
        assert outcome(source) == outcome(memoryview(source))


@needs_numpy_2_1
@pytest.mark.parametrize("view", VIEWS)
def test_dlpack_round_trip(view):
    source = VIEWS[view](random(3, 4))
    back = np.from_dlpack(sw.tensor(OnlyDLPack(source)))
    assert (address(back), back.tolist()) == (address(source), source.tolist())
    assert back.flags.writeable == source.flags.writeable


def test_dlpack_from_before_version_1():
    source = random(3, 4).T
    assert address(sw.tensor(OnlyOldDLPack(sw.tensor(OnlyOldDLPack(source))))) == address(source)


def test_dlpack_with_no_index_for_the_cpu():
    class AsOldPaddle(OnlyDLPack):
        def __dlpack_device__(self):
            return 1, None

    source = random(3)
    assert address(sw.tensor(AsOldPaddle(source))) == address(source)


def test_read_only_memory_is_copied_for_a_consumer_that_cannot_be_told():
    source = sw.tensor(b"abc")
    copy = sw.tensor(OnlyOldDLPack(source))
    assert copy.tolist() == [97, 98, 99]
    assert address(copy) != address(source)
    with pytest.raises(BufferError, match="read-only"):
        source.__dlpack__(copy=False)


@needs_numpy_2_1
def test_copies_are_made_or_refused_on_request():
    x = sw.tensor(random(3))
    assert address(np.asarray(x, copy=False)) == address(x)
    assert not np.shares_memory(np.array(x), x.numpy())
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())
    assert np.asarray(x, "float64").tolist() == x.tolist()
    with pytest.raises(ValueError, match="copy is False"):
        np.asarray(x, "float64", copy=False)
    with pytest.raises(BufferError, match="dl_device"):
        x.__dlpack__(dl_device=(4, 0))


def test_empty_arrays():
    for source in [np.zeros((2, 0)), OnlyDLPack(np.zeros((2, 0))), sw.empty((2, 0))]:
        assert sw.tensor(source).numpy().shape == np.from_dlpack(sw.tensor(source)).shape == (2, 0)


@pytest.mark.parametrize("source", [array.array("d", [1, 2]), bytearray([1, 2]), (ctypes.c_int16 * 2)(1, 2)])
def test_other_buffers_are_shared(source):
    tensor = sw.tensor(source)
    source[0] = 9
    assert tensor.tolist() == [9, 2]


@pytest.mark.parametrize(
    "awkward",
    [
        np.zeros((2, 3), np.dtype("float32").newbyteorder()),
        np.frombuffer(bytearray(25), "float32", offset=1).reshape(2, 3),
        np.zeros((3, 2), [("value", "float32"), ("tag", "int8")])["value"].T[::-1],
    ],
    ids=["byte-swapped", "odd address", "odd strides"],
)
def test_awkward_memory_is_copied_but_never_written(awkward):
    values = random(2, 3)
    awkward[:] = values
    assert_equal(sw.assign(awkward), values)
    with pytest.raises(sw.ValueError, match=r"assign: out is (byte-swapped|misaligned)"):
        sw.assign(values, out=awkward)


def test_out_is_returned_as_a_tensor():
    ours, theirs = sw.empty(3), np.empty(3, "float32")
    assert sw.assign(random(3), out=ours) is ours
    result = sw.assign(random(3), out=theirs)
    assert isinstance(result, sw.Tensor)
    assert address(result) == address(theirs)


def test_bfloat16_without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    x = sw.tensor([1.5], "bfloat16")
    assert x.tolist() == [1.5]
    with pytest.raises(sw.TypeError, match="install ml_dtypes"):
        x.numpy()


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
@pytest.mark.parametrize(
    "hold",
    [
        sw.tensor,
        lambda source: sw.tensor(source).numpy(),
        lambda source: sw.tensor(source).__dlpack__(),
        lambda source: np.from_dlpack(sw.tensor(source)),
        lambda source: sw.logsumexp(sw.tensor(source, requires_grad=True)),
    ],
    ids=["tensor", "array", "unused capsule", "used capsule", "tape"],
)
def test_memory_lives_exactly_as_long_as_its_holder(wrap, hold):
    source = random(3)
    alive = weakref.ref(source)
    holder = hold(wrap(source))
    del source
    assert alive() is not None
    del holder
    assert alive() is None


def test_calls_keep_no_reference_even_when_they_fail():
    x = random(3)
    gc.collect()
    before = sys.getrefcount(x)
    for source in [x, OnlyDLPack(x)]:
        sw.assign(source)
        with pytest.raises(sw.Error):
            sw.concat([source, "text"])
    del source
    assert sys.getrefcount(x) == before


@pytest.fixture(params=["exchange table", "capsule"])
def as_torch_offers(request, torch):
    """PyTorch's tensors as they are, and as versions without the C exchange table present them."""
    if request.param == "exchange table":
        return lambda tensor: tensor
    older = type("Older", (torch.Tensor,), {"__dlpack_c_exchange_api__": None})
    return lambda tensor: tensor.as_subclass(older)


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_round_trip(torch, as_torch_offers, dtype):
    whole = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    for source in [whole, whole.T[1:, ::2], whole[1, 2], whole[0].expand(2, 4), whole[:0]]:
        ours = sw.tensor(as_torch_offers(source))
        back = torch.from_dlpack(ours)
        assert (ours.dtype, ours.tolist()) == (dtype, source.tolist())
        assert (back.dtype, back.shape, back.data_ptr()) == (source.dtype, source.shape, source.data_ptr())
        assert torch.equal(back, source)


def test_a_lazily_negated_torch_tensor(torch, as_torch_offers):
    negated = as_torch_offers(torch.tensor([1 + 2j, 3 + 4j]).conj().imag)
    assert negated.is_neg()
    assert sw.assign(negated).tolist() == [-2, -4]
    with pytest.raises(sw.ValueError, match="out is a lazily negated view"):
        sw.assign(torch.ones(2), out=negated)


def test_torch_never_loses_its_graph_silently(torch, as_torch_offers):
    x = as_torch_offers(torch.ones(2, requires_grad=True))
    with pytest.raises(sw.ValueError, match=r"assign: x requires a gradient.*detach\(\).*sternway\.torch"):
        sw.assign(x)
    with torch.no_grad():
        assert sw.assign(x).tolist() == [1, 1]


def test_torch_tensors_that_we_cannot_read(torch, as_torch_offers):
    with pytest.raises(sw.TypeError, match="assign: x has dtype uint16"):
        sw.assign(as_torch_offers(torch.ones(2, dtype=torch.uint16)))
    for tensor in [torch.ones(2, device="meta"), torch.eye(2).to_sparse()]:
        with pytest.raises(sw.Error, match="assign: x "):
            sw.assign(tensor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_jax_arrays_are_shared_but_never_written(jax_on_cpu, dtype):
    source = jax_on_cpu.numpy.arange(6, dtype=dtype).reshape(2, 3)
    ours = sw.tensor(source)
    assert (ours.dtype, address(ours)) == (dtype, source.unsafe_buffer_pointer())
    copy = sw.assign(source)
    back = jax_on_cpu.numpy.from_dlpack(copy)
    assert (back.tolist(), back.unsafe_buffer_pointer()) == (source.tolist(), address(copy))
    with pytest.raises(sw.ValueError, match="out is read-only"):
        sw.assign(copy, out=source)


def test_paddle_round_trip(paddle):
    source = paddle.to_tensor(random(2, 3))
    ours = sw.tensor(source)
    assert (address(ours), ours.tolist()) == (source.data_ptr(), source.tolist())
    assert paddle.from_dlpack(ours).data_ptr() == source.data_ptr()
    source.stop_gradient = False
    with pytest.raises(sw.ValueError, match=r"requires a gradient.*sternway\.paddle"):
        sw.assign(source)
    with paddle.no_grad():
        assert sw.assign(source).tolist() == ours.tolist()
