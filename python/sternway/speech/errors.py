"""Errors and warnings, each of one line."""

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sternway as sw

QUOTED_CHARACTERS = 40
QUOTED_ITEMS = 5


class SpeechError(sw.Error):
    """An input, a model, an output or the installation is at fault, and the user can put it right."""


class SpeechWarning(UserWarning):
    """There is a result, but the user should look at it."""


def warn(message: str) -> None:
    warnings.warn(message, SpeechWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def quoted(text: str) -> str:
    """The user's text for a message: short, and with escapes for what a terminal would not print."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: QUOTED_CHARACTERS + 1])
    return shown if len(shown) <= QUOTED_CHARACTERS else f"{shown[:QUOTED_CHARACTERS]}..."


def listed(texts: Sequence[str], separator: str = " ") -> str:
    more = f" and {len(texts) - QUOTED_ITEMS} more" if len(texts) > QUOTED_ITEMS else ""
    return separator.join(map(quoted, texts[:QUOTED_ITEMS])) + more


@contextmanager
def file_errors(verb: str, name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SpeechError(f"cannot {verb} {name}: {error.strerror or error}") from error


def require(module: str, purpose: str) -> Any:
    """Imports a package of the `speech` extra."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise SpeechError(
            f"{purpose} needs the speech extra: pip install 'sternway[speech]' ({first_line(error)})"
        ) from error
