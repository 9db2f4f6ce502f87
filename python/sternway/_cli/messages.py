"""Errors and warnings, each one line on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def tell(message: str) -> None:
    # File names may hold line breaks and a terminal's control codes.
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in message)
    # With no stream, print would choose standard output and spoil the result.
    if sys.stderr is not None:
        print(f"sternway: {line}", file=sys.stderr)


def describe(error: Exception) -> str:
    return "out of memory" if isinstance(error, MemoryError) else str(error)


@contextmanager
def warnings_told(quiet: bool, subject: str = "") -> Iterator[None]:
    """Tells the warnings once the work has succeeded, so that a failure stays one line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        yield
    for message in () if quiet else dict.fromkeys(str(warning.message) for warning in caught):
        tell(f"warning: {subject}{message}")
