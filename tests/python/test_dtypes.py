"""Complex and float8 values, against NumPy, ml_dtypes and PyTorch."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import sternway as sw

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
COMPLEX = ["complex64", "complex128"]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def sample(name, shape=(3, 4)):
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imag if name in COMPLEX else real).astype(numpy_dtype(name))


@pytest.mark.parametrize("name", FLOAT8)
def test_all_256_values_and_the_ties_between_them(name):
    codes = np.arange(256, dtype=np.uint8).view(numpy_dtype(name))
    values = codes.astype(np.float32)
    np.testing.assert_array_equal(sw.cast(codes, "float32").numpy(), values)
    finite = np.sort(values[np.isfinite(values)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    np.testing.assert_array_equal(
        sw.cast(x, codes.dtype).numpy().astype("f"), x.astype(codes.dtype).astype("f")
    )


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_is_rounded_once_and_overflows_as_in_pytorch(name):
    torch = pytest.importorskip("torch")
    step = 0.125 if name == "float8_e4m3fn" else 0.25
    assert sw.cast([1 + step / 2 + 1e-12], name).item() == 1 + step
    x = torch.tensor([464, 465, -1e5, 61439, 61440, torch.inf, torch.nan])
    ours = torch.from_dlpack(sw.cast(x, getattr(torch, name)))
    torch.testing.assert_close(ours.float(), x.to(ours.dtype).float(), equal_nan=True)


@pytest.mark.parametrize("name", FLOAT8 + COMPLEX)
def test_values_go_in_and_out_without_a_copy(name):
    x = sample(name)
    tensor = sw.tensor(x.T)
    assert (tensor.dtype, tensor.numpy().dtype) == (name, x.dtype)
    assert np.shares_memory(tensor.numpy(), x)
    assert tensor.tolist() == x.T.tolist()
    assert (pickle.loads(pickle.dumps(tensor)) == tensor).all()
    assert name in repr(tensor)
    for library in map(pytest.importorskip, ("torch", "paddle")):
        theirs = library.from_dlpack(sw.assign(x))
        assert str(theirs.dtype).endswith(name)
        assert sw.concat([theirs, x]).tolist() == x.tolist() * 2


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_arrays_that_need_repair(name):
    torch = pytest.importorskip("torch")
    x = sample(name)
    shifted = np.zeros(2 * x.size + 1, x.real.dtype)[1:].view(name).reshape(x.shape)
    shifted[...] = x
    for form in (x.astype(x.dtype.newbyteorder()), shifted, torch.tensor(x.conj()).conj(), x.tolist()):
        assert sw.assign(form).tolist() == x.tolist()
    with pytest.raises(sw.ValueError, match="lazily conjugated"):
        sw.assign(x, out=torch.tensor(x).conj())
    assert complex(sw.tensor(1 + 2j)) == 1 + 2j


def test_complex_gradients_equal_pytorchs():
    torch = pytest.importorskip("torch")
    x, upstream = sample("complex128", (6, 4)), sample("complex64", (4,))
    ours, theirs = sw.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    joined = sw.concat([sw.split(ours, 2)[1], sw.cast(sw.cast(ours, "float64"), "complex128")])
    y = sw.cast(sw.logsumexp(sw.frame(joined, 3, 2, 0), [0, 1]), "complex64")
    expected = torch.cat([theirs[3:], theirs.real]).unfold(0, 3, 2).logsumexp((0, 2)).to(torch.complex64)
    y.backward(upstream)
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(y.numpy(), expected.detach(), rtol=1e-6)
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad, atol=1e-12)
