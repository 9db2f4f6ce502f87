"""What the library can run."""

from pathlib import Path
from typing import Any, NamedTuple

from sternway import _core


class Kernel(NamedTuple):
    """The key of a registered kernel. Layout and dtype are those of the operator's first input."""

    op: str
    backend: str
    layout: str
    dtype: str


class Operator(NamedTuple):
    """The description of a registered operator."""

    name: str
    summary: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[str]
    differentiable: bool


def kernels() -> list[Kernel]:
    """Every registered kernel. The layout 'any' serves dense, ragged and row-sparse input."""
    return [Kernel(*row) for row in _core._kernels()]


def operators() -> list[Operator]:
    """Every registered operator, those that only the tape and the values use included."""
    return [Operator(*row) for row in _core._operators()]


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls any registered operator with its inputs, then its attributes, and `out=` if wanted.

    Several results come as a tuple, or as a `TensorArray` if their number varies.
    """
    return (_core.assign if name == "assign" else _core._function(name))(*args, **kwargs)


def compiler_flags() -> list[str]:
    """The C++ flags, to follow the sources, that build a library of operators for this package."""
    module = Path(_core.__file__).absolute()
    return ["-std=c++20", "-shared", "-fPIC", f"-I{module.parent / 'include'}", str(module)]
