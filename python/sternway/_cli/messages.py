"""Errors and warnings, each one line on standard error."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Failure(Exception):
    """Something that the user can put right."""


def tell(message: str) -> None:
    # With no stream, print would choose standard output and spoil the result.
    if sys.stderr is not None:
        print(f"sternway: {message}", file=sys.stderr)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def file_errors(verb: str, name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot {verb} {name}: {error.strerror or error}") from error


def require(module: str, purpose: str) -> Any:
    """Imports a package of the `speech` extra."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise Failure(
            f"{purpose} needs the speech extra: pip install 'sternway[speech]' ({first_line(error)})"
        ) from error
