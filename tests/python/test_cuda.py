"""CUDA tensors of PyTorch, JAX and CuPy, streams, graphs and memory. All need a GPU."""

import os

import numpy as np
import pytest

import numpy_reference as reference
import sternway as sw
from numpy_reference import DTYPES, assert_close, assert_equal, random
from sternway._core import _hosted

pytestmark = pytest.mark.skipif("cuda:0" not in sw.devices(), reason="there is no GPU")

GPU = "cuda:0"
TARGETS = np.random.default_rng(1).integers(1, 20, (4, 12))
FRAMES, COUNTS = np.array([50, 41, 30, 25]), np.array([12, 7, 0, 10])

# Each takes scores of shape [50, 4, 20].
FUNCTIONS = {
    "softmax": lambda x: sw.softmax(x, 1),
    "log_softmax": sw.log_softmax,
    "logsumexp": lambda x: sw.logsumexp(x, [0, 2]),
    "frame": lambda x: sw.frame(x, 5, 3, pad=(2, 1)),
    "overlap_add": lambda x: sw.overlap_add(x, 3, 0),
    "concat": lambda x: sw.concat([x, x], -1),
    "split": lambda x: sw.split(x, [3, -1], 2)[1],
    "cast": lambda x: sw.cast(x, "float64"),
    "assign": sw.assign,
    "ctc_loss": lambda x: sw.ctc_loss(x, TARGETS, FRAMES, COUNTS, reduction="mean"),
    "ragged ctc_loss": lambda x: sw.ctc_loss(sw.Ragged.from_padded(x, FRAMES, False), TARGETS, None, COUNTS),
}


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    yield module
    module.cuda.synchronize()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return module


def late_ones(torch):
    """A tensor that holds zeros until the current stream has been busy for a while, and then ones."""
    x = torch.zeros(1024, device=GPU)
    torch.from_dlpack(sw.assign(x)).fill_(1)  # loading a kernel or getting new memory may wait for the device
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    return x.fill_(1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_to_the_gpu_and_back(dtype):
    host = sw.tensor(np.arange(12).reshape(3, 4).T, dtype)
    there = host.to(GPU)
    assert (there.device, there.__dlpack_device__(), there.to("cpu").device) == (GPU, (2, 0), "cpu")
    assert there.tolist() == host.tolist()
    assert f"device='{GPU}'" in repr(there)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_gradients_are_the_cpus_and_repeat_exactly(name):
    def run(device, dtype):
        x = sw.tensor(random(50, 4, 20), dtype, device, requires_grad=True)
        y = FUNCTIONS[name](x)
        y.backward(sw.tensor(random(*y.shape, seed=2), y.dtype, device))
        assert y.device == x.grad.device == device
        return y, x.grad

    runs = run(GPU, "float32"), run(GPU, "float32"), run("cpu", "float64")
    for first, second, exact in zip(*runs, strict=True):
        assert_equal(first, second.numpy())
        assert_close(first, exact.numpy(), "float32", scale=10)  # sums of up to 20 terms of size 1


def test_devices_are_not_mixed():
    with pytest.raises(sw.ValueError, match=f"out is on cpu, but the result is on {GPU}"):
        sw.softmax(sw.zeros(3, device=GPU), out=random(3))


def test_a_bad_label_on_the_gpu_gives_nan():
    loss = sw.ctc_loss(sw.zeros((5, 2, 3), device=GPU), sw.tensor([[1], [7]], device=GPU))
    assert np.isnan(loss.numpy()).tolist() == [False, True]


def test_the_call_after_running_out_of_memory_works():
    x = sw.tensor(random(2, 2), device=GPU)
    with pytest.raises(sw.MemoryError, match="overlap_add: "):
        sw.overlap_add(x, 2**40)
    assert_equal(sw.assign(x), random(2, 2))


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_shares_memory(torch, dtype):
    source = torch.arange(12, device=GPU).reshape(3, 4).to(getattr(torch, dtype)).T[1:]
    ours = sw.tensor(source)
    back = torch.from_dlpack(ours)
    assert (ours.device, ours.dtype, ours.tolist()) == (GPU, dtype, source.tolist())
    assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())


def test_pinned_memory_is_on_the_cpu(torch):
    assert sw.tensor(torch.ones(2).pin_memory()).device == "cpu"


def test_a_call_follows_torchs_current_stream_without_waiting(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        result = sw.assign(late_ones(torch))
        assert not side.query()
    # Both a later call and the copy to the host come after the stream that wrote their input.
    assert set(sw.cast(result, "int32").tolist()) == {1}


def test_a_named_stream_waits_for_the_producers(torch):
    producer, named = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        x = late_ones(torch)
        with sw.stream(named):
            result = sw.assign(x)
            sw.synchronize(GPU)
    assert named.query()
    assert set(result.tolist()) == {1}


def test_a_consumers_stream_waits_for_ours(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        result = sw.assign(late_ones(torch))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(result).sum().item() == 1024


@pytest.mark.parametrize("memory", ["ours", "torch's"])
def test_a_graph_is_captured_and_replayed(torch, memory):
    x = torch.zeros(50, 4, 20, device=GPU)
    labels = [torch.tensor(array, device=GPU) for array in (TARGETS, FRAMES, COUNTS)]
    log_probs, loss, grad = torch.empty_like(x), torch.empty(4, device=GPU), torch.empty_like(x)

    def allocate(size):
        return torch.empty(size, dtype=torch.uint8, device=GPU)

    def step():
        sw.log_softmax(x, out=log_probs)
        sw.ctc_loss_and_grad(log_probs, *labels, out=(loss, grad))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        if memory == "ours":
            step()
        else:
            with _hosted(GPU, torch.cuda.current_stream().cuda_stream, allocate):
                step()

    for seed in (1, 2):
        x.copy_(torch.tensor(random(50, 4, 20, seed=seed)))
        graph.replay()
        replayed = loss.clone(), grad.clone()
        step()
        assert torch.equal(replayed[0], loss)
        assert torch.equal(replayed[1], grad)


def test_our_own_tensors_are_captured_on_a_named_stream(torch):
    x, out = sw.zeros((3, 4), device=GPU), sw.empty((3, 4), device=GPU)
    sw.softmax(x, out=out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), sw.stream(torch.cuda.current_stream().cuda_stream, GPU):
        sw.softmax(x, out=out)
    sw.assign(sw.tensor(random(3, 4), device=GPU), out=x)
    graph.replay()
    torch.cuda.synchronize()
    assert_close(out, reference.softmax(reference.wide(random(3, 4))))


def test_cupy_shares_memory(cupy):
    source = cupy.asarray(random(3, 4)).T
    assert cupy.from_dlpack(sw.tensor(source)).data.ptr == source.data.ptr
    out = cupy.empty_like(source)
    sw.softmax(source, out=out)
    assert_close(sw.tensor(out.get()), reference.softmax(reference.wide(source.get())))


def test_a_call_follows_cupys_current_stream(cupy):
    # Work on any other stream would be left out of the graph, and done at once.
    x, out = cupy.ones(8), cupy.zeros(8)
    sw.assign(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        sw.assign(x, out=out)
        graph = side.end_capture()
        assert out.get().sum() == 0
        graph.launch(side)
        assert out.get().sum() == 8


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_shares_memory(jax, dtype):
    source = jax.numpy.arange(12, dtype=dtype).reshape(3, 4)
    ours = sw.tensor(source)
    assert (ours.device, ours.dtype, ours.tolist()) == (GPU, dtype, source.tolist())
    copy = sw.assign(source)
    back = jax.numpy.from_dlpack(copy)
    assert back.tolist() == source.tolist()
    assert back.unsafe_buffer_pointer() == jax.numpy.from_dlpack(copy).unsafe_buffer_pointer()
    with pytest.raises(sw.ValueError, match="out is read-only"):
        sw.assign(copy, out=source)


def test_jax_is_told_which_stream_will_read(jax, torch):
    matrix = jax.numpy.ones((4096, 4096))
    product = matrix @ matrix @ matrix
    with sw.stream(torch.cuda.Stream()):
        result = sw.assign(product)
    assert np.unique(result.numpy()).tolist() == [4096**2]
    assert (
        torch.from_dlpack(sw.tensor(product).__dlpack__(max_version=(1, 0))).data_ptr()
        == product.unsafe_buffer_pointer()
    )
