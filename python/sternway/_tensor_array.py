"""A sequence of tensors."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any

from sternway import _core
from sternway._protocols import are_equal


class TensorArray(tuple[Any, ...]):
    """A tuple of `Tensor`, `Ragged` and `SelectedRows` values, with None for an absent one.

    Other arrays become tensors that share their memory.
    """

    __slots__ = ()

    def __new__(cls, items: Iterable[Any] = ()) -> "TensorArray":
        if not isinstance(items, Iterable):
            raise _core.TypeError(f"TensorArray: items is a {type(items).__name__}, but must be iterable")
        return super().__new__(cls, [_core._as_item(item, index) for index, item in enumerate(items)])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(are_equal, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return len(self)  # the items' own hashes differ between equal tensors

    def __repr__(self) -> str:
        return f"TensorArray({list(self)!r})"

    @property
    def grad(self) -> "TensorArray":
        """The gradient of each item. Assign None to clear them all."""
        return TensorArray(None if item is None else item.grad for item in self)

    @grad.setter
    def grad(self, value: None) -> None:
        for item in self:
            if item is not None:
                item.grad = value

    def backward(self, grad: Sequence[Any] | None = None, *, create_graph: bool = False) -> None:
        """Calls `backward` on each item that requires a gradient, with its entry of `grad`, or ones."""
        grads = [None] * len(self) if grad is None else grad
        if not isinstance(grads, Sized):
            raise _core.TypeError(f"backward: grad is a {type(grad).__name__}, but must be a sequence")
        if len(grads) != len(self):
            raise _core.ValueError(f"backward: grad holds {len(grads)} tensors, but must hold {len(self)}")
        roots = [i for i, item in enumerate(self) if item is not None and item.requires_grad]
        if not roots:
            raise _core.ValueError("backward: no item depends on a tensor that requires a gradient")
        # A bad entry must be refused before any gradient changes, so the later ones are tried on stand-ins.
        for i in roots[1:]:
            if grads[i] is not None:
                stand_in = self[i].detach()
                stand_in.requires_grad = True
                stand_in.backward(grads[i])
        for i in roots:
            self[i].backward(grads[i], create_graph=create_graph)

    def to(self, device: Any) -> "TensorArray":
        """The items on `device`."""
        return TensorArray(None if item is None else item.to(device) for item in self)

    def detach(self) -> "TensorArray":
        """The same elements, cut off from the tape."""
        return TensorArray(None if item is None else item.detach() for item in self)


TensorArray.__module__ = "sternway"  # the name that a pickle keeps
