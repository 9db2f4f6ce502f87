"""How values compare, format and index."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from sternway import _core
from sternway._core import Alignment, Ragged, SelectedRows, Tensor


class _IndexError(_core.ValueError, IndexError):
    """An index is out of range."""


def compare(method: str, x: Tensor, other: Any) -> Any:
    """Element by element, with NumPy's broadcasting and result."""
    if isinstance(other, Tensor) or (hasattr(other, "__dlpack__") and not isinstance(other, np.ndarray)):
        other = _core._readable_numpy(_core.tensor(other))
    elif not isinstance(other, int | float | complex | np.generic | np.ndarray | list | tuple | range):
        return NotImplemented
    return getattr(operator, method)(_core._readable_numpy(x), other)


def _parts(value: Ragged | SelectedRows | Alignment) -> tuple[list[Tensor], Any]:
    """Its tensors, and all else that it holds."""
    if isinstance(value, Alignment):
        return [value.paths, value.scores], [value.spans(b) for b in range(len(value.scores))]
    return [value.values], value.row_splits if isinstance(value, Ragged) else (value.rows, value.height)


def are_equal(a: Any, b: Any) -> bool:
    """Whether two values, or None, are of one kind and shape and hold the same numbers."""
    if a is b or type(a) is not type(b):
        return a is b
    return bool(a.shape == b.shape and np.all(a == b) if isinstance(a, Tensor) else a == b)


def have_equal_parts(value: Ragged | SelectedRows | Alignment, other: Any) -> Any:
    if type(other) is not type(value):
        if isinstance(other, Tensor | Ragged | SelectedRows | np.ndarray | list | tuple | int | float):
            kinds = f"{type(value).__name__} and {type(other).__name__}"
            raise _core.TypeError(f"==: {kinds} cannot be compared; compare their parts")
        return NotImplemented
    (tensors, rest), (other_tensors, other_rest) = _parts(value), _parts(other)
    return rest == other_rest and all(map(are_equal, tensors, other_tensors))


def hash_of_shapes(value: Ragged | SelectedRows | Alignment) -> int:
    """Equal values agree in it, and no write to their elements changes it."""
    return hash(tuple(tensor.shape for tensor in _parts(value)[0]))


def formatted(x: Tensor, spec: str) -> str:
    if not spec:
        return str(x)
    if any(extent != 1 for extent in x.shape):
        raise _core.TypeError(f"format: the tensor has shape {list(x.shape)}, but must hold one element")
    return format(x.item(), spec)


def _subscript(key: Any, axis: int, extent: int) -> tuple[int, int | None, int]:
    """The start, count and step of `key` on an axis. An integer has no count."""
    if isinstance(key, slice):
        chosen = range(extent)[key]
        return (chosen.start, len(chosen), chosen.step if len(chosen) > 1 else 1)
    if isinstance(key, bool) or getattr(key, "ndim", 0) > 0 or not hasattr(key, "__index__"):
        raise _core.TypeError(
            f"index: it is a {type(key).__name__}, but must be integers, slices or ...; "
            "use numpy() for other kinds"
        )
    index = operator.index(key)
    if not -extent <= index < extent:
        raise _IndexError(f"index: it is {index}, but axis {axis} has {extent} elements")
    return (index % extent, None, 1)


def _sequence(x: Ragged, key: Any) -> Tensor | Ragged:
    start, count, _ = _subscript(key, 0, len(x))
    if count is not None:
        raise _core.TypeError("index: it is a slice, but a Ragged takes only the number of a sequence")
    outermost, *levels = x.row_splits
    start, end = outermost[start : start + 2]
    own_levels = []
    for splits in levels:
        own_levels.append([split - splits[start] for split in splits[start : end + 1]])
        start, end = splits[start], splits[end]
    return Ragged(x.values[start:end], own_levels) if levels else x.values[start:end]


def get_item(x: Tensor | Ragged, key: Any) -> Tensor | Ragged:
    if isinstance(x, Ragged):
        return _sequence(x, key)
    keys = list(key) if isinstance(key, tuple) else [key]
    ellipsis = next((axis for axis, each in enumerate(keys) if each is ...), None)
    if ellipsis is not None:
        keys[ellipsis : ellipsis + 1] = [slice(None)] * (x.ndim + 1 - len(keys))
    if len(keys) > x.ndim:
        raise _IndexError(f"index: it has {len(keys)} entries, but the tensor has shape {list(x.shape)}")
    return _core._subscript(x, [_subscript(each, axis, x.shape[axis]) for axis, each in enumerate(keys)])


def iterate(x: Tensor | Ragged) -> Iterator[Tensor | Ragged]:
    return (x[index] for index in range(len(x)))
