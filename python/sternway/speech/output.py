"""Writing results so that a failure leaves every existing file whole."""

import errno
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from sternway.speech.errors import SpeechError, file_errors
from sternway.speech.inputs import STANDARD_STREAM

# The bytes of a file, or a function that writes them.
Content = bytes | Callable[[BinaryIO], None]


def put(content: Content, file: BinaryIO) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


def same_file(first: str | Path, second: str | Path) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def is_standard_output(name: str) -> bool:
    return name in (STANDARD_STREAM, "/dev/stdout")


def is_stream(name: str) -> bool:
    """A pipe, a device or a file that the shell has opened is written to, never replaced."""
    if is_standard_output(name) or re.fullmatch(r"/dev/stderr|/(dev|proc/self)/fd/\d+", name):
        return True
    return os.path.exists(name) and not os.path.isfile(name)


def stage(name: str, content: Content, cleanup: ExitStack) -> tuple[Path, Path]:
    """Writes a draft beside the file that `name` leads to, and returns the paths of both."""
    target = Path(os.path.realpath(name))
    draft = target.with_name(f".sternway-{secrets.token_hex(8)}")
    with file_errors("write", name), draft.open("xb") as file:
        cleanup.callback(draft.unlink, missing_ok=True)
        if target.exists():
            shutil.copymode(target, draft)
        put(content, file)
        file.flush()
        os.fsync(file.fileno())
    return draft, target


def check(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Fails unless every output can be written and is no other file of this run."""
    read = [Path(name) for name in inputs if name != STANDARD_STREAM and os.path.exists(name)]
    folders = [folder for path in read for folder in (path, path / "language_model") if folder.is_dir()]
    read += [file for folder in folders for file in folder.glob("*")]
    for index, name in enumerate(outputs):
        if is_standard_output(name):
            continue
        if os.path.isdir(name) or not os.path.basename(name):
            raise SpeechError(f"cannot write {name!r}: give the name of a file, not of a folder")
        if os.path.exists(name) and not os.access(name, os.W_OK):
            raise SpeechError(f"cannot write {name}: {os.strerror(errno.EACCES)}")
        if is_stream(name):
            continue
        if any(same_file(name, source) for source in read):
            raise SpeechError(f"will not write {name}: it is one of the inputs")
        if any(same_file(name, other) for other in outputs[:index]):
            raise SpeechError(f"two outputs are both {name}")
        with ExitStack() as cleanup:
            stage(name, b"", cleanup)


def write_stream(name: str, content: Content) -> None:
    standard = is_standard_output(name)
    if standard and sys.stdout is None:
        raise SpeechError("cannot write standard output: it is closed")
    # sys.stdout would keep what it failed to write, and fail again at exit.
    with (
        file_errors("write", "standard output" if standard else name),
        open(sys.stdout.fileno() if standard else name, "ab", closefd=not standard) as stream,
    ):
        put(content, stream)


def write(files: Mapping[str, Content]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as cleanup:
        drafts = {name: stage(name, files[name], cleanup) for name in files if not is_stream(name)}
        for name in files.keys() - drafts.keys():
            write_stream(name, files[name])
        for name, (draft, target) in drafts.items():
            with file_errors("write", name):
                draft.replace(target)
