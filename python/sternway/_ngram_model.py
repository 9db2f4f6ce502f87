"""N-gram language models, and the compressed forms that their files come in."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import weakref
from collections.abc import Iterator
from typing import TypeAlias

from sternway import _core

AnyPath: TypeAlias = "str | bytes | os.PathLike[str]"

KENLM_SIGNATURE = b"mmap lm "
# The standard library's modules, by the bytes that their files start with.
DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


@contextlib.contextmanager
def decompressed(file: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    """The contents of a file, whether or not it is compressed. Its name need not tell."""
    module = next((name for start, name in DECOMPRESSORS.items() if file.peek().startswith(start)), None)
    if module is None:
        yield file
        return
    try:
        with importlib.import_module(module).open(file) as contents:
            yield contents
    except Exception as error:
        # Each module has errors of its own for bad data. Only those of the system have a number.
        if isinstance(error, _core.Error | MemoryError | ImportError) or getattr(error, "errno", None):
            raise
        raise _core.ValueError(f"NgramModel: {file.name} is truncated or damaged: {error}") from None


# By path, size and time of change. A pool's worker unpickles the model for every task, and need not load it.
_OPEN_MODELS: weakref.WeakValueDictionary[tuple[object, ...], NgramModel] = weakref.WeakValueDictionary()


class NgramModel:
    """A back-off n-gram language model of any order.

    `path` is an ARPA file, which may be compressed with gzip, bzip2 or xz, or a binary file of KenLM. That is
    mapped, so it must not be written to while the model lives. A pickle only names the file.
    """

    __module__ = "sternway"

    def __init__(self, path: AnyPath) -> None:
        name = os.fsdecode(path)
        with open(name, "rb") as file:
            status = os.fstat(file.fileno())
            if file.peek().startswith(KENLM_SIGNATURE) and file.seekable():
                self._native = _core._open_ngram_model(name)
            else:
                with decompressed(file) as text:
                    self._native = _core._read_arpa(name, text.read)
        self._file = (os.path.abspath(name), status.st_size, status.st_mtime_ns)
        _OPEN_MODELS.setdefault(self._file, self)

    @property
    def path(self) -> str:
        return self._file[0]

    @property
    def order(self) -> int:
        return self._native.order()

    def __contains__(self, word: str | bytes) -> bool:
        return self._native.contains(word)

    def words(self) -> list[str]:
        """All words, `<unk>` first. Empty for a binary file that was built without them."""
        return self._native.words()

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """The log10 probability of the words, after `<s>` if `bos` and with `</s>` if `eos`."""
        return self._native.score(sentence, bos, eos)

    def word_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> list[tuple[float, int, bool]]:
        """Each term of `score`: its value, the length of its n-gram, and whether the word is unknown."""
        return self._native.word_scores(sentence, bos, eos)

    def __getstate__(self) -> tuple[str, int, int]:
        return self._file

    def __setstate__(self, file: tuple[str, int, int]) -> None:
        if (model := _OPEN_MODELS.get(file)) is None:
            NgramModel.__init__(self, file[0])
        else:
            vars(self).update(vars(model))

    def __deepcopy__(self, memo: object) -> NgramModel:
        return self

    def __repr__(self) -> str:
        return f"NgramModel({self.path!r})"
