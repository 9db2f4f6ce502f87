"""Input files by name, where - is standard input."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from sternway.speech.errors import SpeechError, file_errors

FileName = str | os.PathLike[str]
STANDARD_STREAM = "-"


def shown_name(name: FileName) -> str:
    return "standard input" if name == STANDARD_STREAM else os.fspath(name)


@contextmanager
def open_input(name: FileName) -> Iterator[BinaryIO]:
    with file_errors("read", shown_name(name)):
        if name != STANDARD_STREAM:
            with open(name, "rb") as file:
                yield file
        elif sys.stdin is None:
            raise SpeechError("cannot read standard input: it is closed")
        else:
            yield sys.stdin.buffer
