"""What a pickle or a copy of a value holds.

Stored pickles name the four functions that rebuild values, so each keeps its name, module and parameters.
A new layout gets a new function. tests/python/stored_values.pickle is a sample.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sternway import _core
from sternway._core import Alignment, Ragged, SelectedRows, Tensor


def tensor(
    dtype: str, shape: tuple[int, ...], data: bytes, device: str, requires_grad: bool, grad: Any
) -> Tensor:
    """`data` holds the elements in row-major order and little-endian, and is empty on meta."""
    value = _core.empty(shape, dtype, "meta" if device == "meta" else "cpu")
    if device != "meta":
        elements = _core._raw_numpy(value)
        elements[...] = np.frombuffer(data, elements.dtype.newbyteorder("<")).reshape(shape)
    value = value.to(device)
    if grad is not None:
        value.requires_grad = True
        value.backward(grad)
    value.requires_grad = requires_grad
    return value


def ragged(values: Tensor, row_splits: list[list[int]]) -> Ragged:
    return Ragged(values, row_splits)


def selected_rows(rows: list[int], values: Tensor, height: int) -> SelectedRows:
    return SelectedRows(rows, values, height)


def alignment(paths: Tensor, scores: Tensor, spans: list[list[tuple[int, int, int, float]]]) -> Alignment:
    return _core._alignment(paths, scores, spans)


def reduce(value: Tensor | Ragged | SelectedRows | Alignment) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A leaf stays a leaf, with its gradient. The result of an operator leaves the tape behind."""
    if isinstance(value, Ragged):
        return ragged, (value.values, value.row_splits)
    if isinstance(value, SelectedRows):
        return selected_rows, (value.rows, value.values, value.height)
    if isinstance(value, Alignment):
        spans = [[tuple(span) for span in value.spans(b)] for b in range(len(value.scores))]
        return alignment, (value.paths, value.scores, spans)
    data = b""
    if value.device != "meta":
        elements = _core._raw_numpy(value.detach())
        data = elements.astype(elements.dtype.newbyteorder("<"), copy=False).tobytes()
    return tensor, (value.dtype, value.shape, data, value.device, _core._is_leaf(value), value.grad)
