"""The few oneDNN 2 primitives that the operator benchmark races, through the C interface.

Each function gives a call that writes into one reused array and returns it. It raises NotImplementedError
if oneDNN has no kernel for the dtype on this processor.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from harness import Call
from numpy.typing import NDArray

Array = NDArray[Any]

# From dnnl_types.h.
_DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3}
_CPU, _IN_ORDER, _FORWARD_TRAINING = 1, 1, 64
_UNIMPLEMENTED = 3
_SRC, _DST, _DIFF_SRC, _DIFF_DST, _MULTIPLE_SRC = 1, 17, 129, 145, 1024
_MemoryDescriptor = ctypes.c_int64 * 87
_OperationDescriptor = ctypes.c_int64 * 1024  # larger than any


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


@functools.cache
def _library() -> ctypes.CDLL:
    # Paddle loads a oneDNN of its own, whose symbols must not replace this one's.
    return ctypes.CDLL("libdnnl.so.2", os.RTLD_LOCAL | os.RTLD_DEEPBIND)


def version() -> str | None:
    """None if oneDNN 2 is not installed."""
    try:
        function = _library().dnnl_version
    except OSError:
        return None
    function.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, function()[:3]))


def _run(function: str, *arguments: object) -> None:
    status = getattr(_library(), f"dnnl_{function}")(*arguments)
    if status == _UNIMPLEMENTED:
        raise NotImplementedError(f"oneDNN's {function}")
    if status:
        raise SystemExit(f"oneDNN's {function} gave status {status}")


def _create(kind: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _run(f"{kind}_create", ctypes.byref(handle), *arguments)
    return handle


@functools.cache
def _engine() -> ctypes.c_void_p:
    return _create("engine", _CPU, ctypes.c_size_t(0))


def _aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as the other contenders' tensors do."""
    storage = np.empty(array.nbytes + 64, np.uint8)
    copy = storage[-storage.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _describe(array: Array) -> Any:
    descriptor = _MemoryDescriptor()
    shape = (ctypes.c_int64 * 12)(*array.shape)
    dtype = _DATA_TYPES[array.dtype.name]
    _run("memory_desc_init_by_strides", descriptor, array.ndim, shape, dtype, None)
    return descriptor


def _bind(descriptor: ctypes.c_void_p, arrays: dict[int, Array], result: int) -> Call:
    primitive = _create("primitive", descriptor)
    stream = _create("stream", _engine(), _IN_ORDER)
    arrays = {role: _aligned(array) for role, array in arrays.items()}
    arguments = (_Argument * len(arrays))(
        *(
            _Argument(role, _create("memory", _describe(array), _engine(), array.ctypes))
            for role, array in arrays.items()
        )
    )

    def call() -> Array:
        _run("primitive_execute", primitive, stream, len(arguments), arguments)
        _run("stream_wait", stream)
        return arrays[result]

    return call


def _softmax_descriptor(x: Array, axis: int, kind: str) -> ctypes.c_void_p:
    operation = _OperationDescriptor()
    _run(f"{kind}_forward_desc_init", operation, _FORWARD_TRAINING, _describe(x), axis % x.ndim)
    return _create("primitive_desc", operation, None, _engine(), None)


def softmax(x: Array, axis: int, kind: str) -> Call:
    """`kind` is 'softmax' or 'logsoftmax'."""
    return _bind(_softmax_descriptor(x, axis, kind), {_SRC: x, _DST: np.zeros_like(x)}, _DST)


def softmax_grad(x: Array, out_grad: Array, axis: int, kind: str) -> Call:
    operation = _OperationDescriptor()
    _run(f"{kind}_backward_desc_init", operation, _describe(x), _describe(x), axis % x.ndim)
    descriptor = _create("primitive_desc", operation, None, _engine(), _softmax_descriptor(x, axis, kind))
    arrays = {_DST: softmax(x, axis, kind)(), _DIFF_DST: out_grad, _DIFF_SRC: np.zeros_like(x)}
    return _bind(descriptor, arrays, _DIFF_SRC)


def concat(xs: Sequence[Array], axis: int) -> Call:
    out = np.zeros_like(np.concatenate(xs, axis))
    sources = (_MemoryDescriptor * len(xs))(*map(_describe, xs))
    descriptor = _create(
        "concat_primitive_desc", _describe(out), len(xs), axis % out.ndim, sources, None, _engine()
    )
    return _bind(descriptor, {_DST: out} | dict(enumerate(xs, _MULTIPLE_SRC)), _DST)


def cast(x: Array, dtype: Any) -> Call:
    out = np.zeros(x.shape, dtype)
    descriptor = _create("reorder_primitive_desc", _describe(x), _engine(), _describe(out), _engine(), None)
    return _bind(descriptor, {_SRC: x, _DST: out}, _DST)
