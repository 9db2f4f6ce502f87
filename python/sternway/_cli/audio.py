"""Audio files as streams of mono blocks."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sternway._cli.messages import Failure, file_errors, require
from sternway._cli.progress import Report, ignore

Samples = NDArray[np.float32]
BLOCK_FRAMES = 1 << 16


@contextmanager
def decoder_silenced() -> Iterator[None]:
    """libmpg123 prints notes on whatever it skips, and libsndfile has no switch for them."""
    if sys.stderr is None:
        yield
        return
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


class Audio:
    def __init__(self, path: str) -> None:
        self.path = path
        with file_errors("read", path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise Failure(f"cannot read {path}: audio must be a file, not a folder or a pipe")
            open(path, "rb").close()
        if status.st_size == 0:
            raise Failure(f"{path} is empty")
        with self._open() as file:
            self.rate: int = file.samplerate
            self._frames: int = file.frames
        self._counted = False
        if self._frames == 0:
            raise Failure(f"{path} holds no samples")

    def duration(self) -> float:
        """In seconds, by decoding: the length in an MP3's header may be a guess."""
        if not self._counted:
            for _ in self._decode(ignore):
                pass
        return self._frames / self.rate

    def blocks(self, rate: int, progress: Report = ignore) -> Iterator[Samples]:
        """The mean of the channels, at `rate` samples per second."""
        if rate == self.rate:
            yield from self._decode(progress)
            return
        resampler = require("soxr", "resampling").ResampleStream(self.rate, rate, 1, dtype="float32")
        for block in self._decode(progress):
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        soundfile = require("soundfile", "reading audio")
        if self.path.lower().endswith(".raw"):
            raise Failure(f"cannot read {self.path} as audio: raw samples do not say their rate")
        try:
            with decoder_silenced():
                file = soundfile.SoundFile(os.fsencode(self.path) if os.name == "posix" else self.path)
            with file:
                # soundfile seeks after each read of a seekable file, which makes an MP3 decoder drop data.
                file.seekable = lambda: False
                yield file
        except soundfile.LibsndfileError as error:
            raise Failure(
                f"cannot read {self.path} as audio: it is damaged, or not WAV, FLAC, OGG, MP3 or another "
                f"format of libsndfile (error {error.code}); convert M4A or video to WAV first"
            ) from error

    def _decode(self, progress: Report) -> Iterator[Samples]:
        done = 0
        with self._open() as file:
            while True:
                with decoder_silenced():
                    block = file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)
                if not len(block):
                    break
                if not np.isfinite(block).all():
                    raise Failure(f"{self.path} holds samples that are NaN or infinite")
                yield block.mean(axis=1)
                done += len(block)
                progress(min(done / self._frames, 1))
        if done == 0:
            raise Failure(f"{self.path} holds no samples")
        self._frames, self._counted = done, True
