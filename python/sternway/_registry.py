"""What the library can run."""

from typing import NamedTuple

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
