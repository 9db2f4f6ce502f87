"""`with` blocks for streams and for a framework's memory, as far as the CPU shows them."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import sternway as sw
from numpy_reference import assert_equal, random
from sternway._core import _hosted


class Memory:
    def __init__(self, size, misalignment=0):
        self.bytes = np.empty(size + 128, "uint8")
        self.misalignment = misalignment

    def data_ptr(self):
        return -(-self.bytes.ctypes.data // 64) * 64 + self.misalignment


class Pool:
    def __init__(self):
        self.live = weakref.WeakSet()
        self.requests = 0

    def __call__(self, size):
        self.requests += 1
        memory = Memory(size)
        self.live.add(memory)
        return memory


@pytest.mark.parametrize("size", [8, 1 << 18], ids=["with the GIL", "without"])
def test_results_and_temporaries_come_from_the_host(size):
    x, pool = random(size), Pool()
    with _hosted("cpu", 0, pool):
        result = sw.assign(x)
        sw.assign(x[::-1], out=x)
    assert pool.requests == 2
    assert [memory.data_ptr() for memory in pool.live] == [result.numpy().ctypes.data]
    assert_equal(result, x[::-1])
    del result
    assert not pool.live


def test_blocks_nest_and_belong_to_their_thread():
    outer, inner = Pool(), Pool()
    with _hosted("cpu", 0, outer), ThreadPoolExecutor(1) as other_thread:
        with _hosted("cpu", 0, inner), sw.stream(0, "cpu"):
            sw.empty(1)
        sw.empty(1)
        other_thread.submit(sw.empty, 1).result()
    sw.empty(1)
    assert (outer.requests, inner.requests) == (1, 1)


def test_blocks_may_end_out_of_order():
    pool = Pool()
    first, second = _hosted("cpu", 0, Pool()), _hosted("cpu", 0, pool)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        sw.empty(1)
    assert pool.requests == 1


def refuse(size):
    raise RuntimeError("the pool is dry")


@pytest.mark.parametrize(
    ("allocate", "reason"), [(refuse, "the pool is dry"), (lambda size: Memory(size, 4), "multiple of 64")]
)
@pytest.mark.parametrize("size", [8, 1 << 18])
def test_a_failed_allocation_is_a_memory_error(allocate, reason, size):
    x = random(size)
    with pytest.raises(sw.MemoryError, match=f"assign: .*{reason}"), _hosted("cpu", 0, allocate):
        sw.assign(x)
    assert_equal(sw.assign(x), x)


@pytest.mark.parametrize(
    "stream",
    [
        SimpleNamespace(cuda_stream=-9),
        SimpleNamespace(ptr=-9),
        SimpleNamespace(__cuda_stream__=lambda: (0, -9)),
    ],
)
def test_a_stream_object_is_asked_for_its_handle(stream):
    with pytest.raises(sw.ValueError, match="stream is -9"):
        sw.stream(stream, "cpu")
