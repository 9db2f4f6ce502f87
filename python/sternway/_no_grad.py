"""Pausing the tape."""

from contextlib import ContextDecorator

from sternway import _core


class no_grad(ContextDecorator):
    """A `with` block, or a decorator, in which this thread's operators record nothing on the tape."""

    def __enter__(self) -> None:
        _core._nest_no_grad(1)

    def __exit__(self, *exception: object) -> None:
        _core._nest_no_grad(-1)
