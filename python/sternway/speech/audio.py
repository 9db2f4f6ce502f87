"""Recordings as streams of mono blocks, decoded by PyAV."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sternway.speech.errors import SpeechError, require, warn
from sternway.speech.inputs import STANDARD_STREAM, FileName, open_input, shown_name
from sternway.speech.progress import Report, ignore

Samples = NDArray[np.float32]
BLOCK_SAMPLES = 1 << 16
LOWEST_RATE, HIGHEST_RATE = 1000, 1_000_000
# Channels that correlate below this are one signal with its polarity reversed.
INVERTED_CORRELATION = -0.3
# A jump in the timestamps between these lengths is silence. Less is their rounding, and more is damage.
SHORTEST_DROPOUT_SECONDS = 0.02
LONGEST_DROPOUT_SECONDS = 600
# A program that writes WAV to a pipe states at least this size.
UNKNOWN_WAV_BYTES = 0x7FFF0000
# Bare sequences of packets, in which players pass over whatever does not decode.
PACKET_STREAMS = ("mp3", "aac", "mpegts")
# What stands between such files when they are joined, or pads their end.
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
# After its samples a WAV file may have those, or chunks: a name of four characters, and a size under 16 MiB.
WAV_TRAILER = re.compile(rb"\0{0,8}(?:%s|(?!RIFF)[ -~]{4}...\0)" % b"|".join(TAGS), re.DOTALL)


def mix(block: Samples) -> Samples:
    """The mean of [samples, channels]. Inverted channels are turned over first, or they would cancel."""
    if block.shape[1] == 1:
        return block[:, 0]
    centred = block - block.mean(axis=0, dtype=np.float64)
    products = centred.T @ centred
    powers = products.diagonal()
    loudest = powers.argmax()
    inverted = products[loudest] < INVERTED_CORRELATION * np.sqrt(powers * powers[loudest])
    return np.asarray(np.where(inverted == inverted[0], block, -block).mean(axis=1))


class Audio:
    """A recording in any format that FFmpeg reads, video included. It is decoded anew for each use.

    `file` may be a pipe, or - for standard input. `channel` counts from 1; by default all are mixed.
    """

    def __init__(self, file: FileName, *, channel: int | None = None) -> None:
        self.name = shown_name(file)
        self._channel = channel
        self._path = os.path.abspath(file)
        if file != STANDARD_STREAM and os.path.isdir(file):
            raise SpeechError(f"cannot read {self.name}: audio must be a file, not a folder")
        with open_input(file) as source:
            # MP4 needs seeking, and a plot reads the audio a second time.
            if file == STANDARD_STREAM or not os.path.isfile(file):
                descriptor, self._path = tempfile.mkstemp(prefix="sternway-")
                weakref.finalize(self, os.unlink, self._path)
                with open(descriptor, "wb") as copy:
                    shutil.copyfileobj(source, copy)
            if os.path.getsize(self._path) == 0:
                raise SpeechError(f"{self.name} is empty")

        self._duration: float | None = None
        with self._open() as (container, stream):
            # From the header, so it may be a guess, or 0.
            self._stated_duration: float = max(container.duration or 0, 0) / 1e6
            if channel is not None and not 1 <= channel <= stream.channels:
                raise SpeechError(f"{self.name} has no channel {channel}: it has {stream.channels}")

    def duration(self) -> float:
        """In seconds, by decoding."""
        if self._duration is None:
            for _ in self._frames(ignore):
                pass
        assert self._duration is not None
        return self._duration

    def lasts(self, seconds: float) -> bool:
        """Whether it is at least this long. It is decoded only if the header says that it is not."""
        return self._stated_duration >= seconds or self.duration() >= seconds

    def is_cut_short(self) -> bool:
        """Whether it is a WAV file with fewer bytes than its header states, which FFmpeg does not tell."""
        with open_input(self._path) as file:
            header = file.read(8)
        stated = int.from_bytes(header[4:], "little")
        return header.startswith(b"RIFF") and os.path.getsize(self._path) < stated < UNKNOWN_WAV_BYTES

    def blocks(self, rate: int, progress: Report = ignore) -> Iterator[Samples]:
        """The mono signal, at `rate` samples per second."""
        av = require("av", "reading audio")
        resampler, form = av.AudioResampler(), None
        with self._decoding_errors():
            for silence, frame in self._frames(progress):
                # The parts of a joined file may differ in rate and channels.
                if silence or form != (frame.format.name, frame.layout.name, frame.rate):
                    yield from map(self._mono, resampler.resample(None))
                    yield np.zeros(round(silence * rate), np.float32)
                    if not LOWEST_RATE <= frame.rate <= HIGHEST_RATE:
                        raise SpeechError(f"{self.name} has a rate of {frame.rate} Hz, not 1 kHz to 1 MHz")
                    resampler = av.AudioResampler("flt", rate=rate, frame_size=BLOCK_SAMPLES)
                    form = (frame.format.name, frame.layout.name, frame.rate)
                frame.pts = None
                yield from map(self._mono, resampler.resample(frame))
            yield from map(self._mono, resampler.resample(None))

    def _mono(self, frame: Any) -> Samples:
        block: Samples = frame.to_ndarray().reshape(frame.samples, -1)
        if not np.isfinite(block).all():
            raise SpeechError(f"{self.name} holds samples that are NaN or infinite")
        # A mono part of a joined file is on every channel.
        return mix(block) if self._channel is None else block[:, min(self._channel, block.shape[1]) - 1]

    @contextmanager
    def _decoding_errors(self) -> Iterator[None]:
        try:
            yield
        except require("av", "reading audio").FFmpegError as error:
            raise SpeechError(
                f"cannot read {self.name} as audio: it is damaged, or of an unknown format ({error.strerror})"
            ) from error

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        av = require("av", "reading audio")
        # With the protocol given, no name is taken for an address, and a playlist opens only files.
        with self._decoding_errors(), av.open(f"file:{self._path}", metadata_errors="ignore") as container:
            stream = container.streams.best("audio")
            if stream is None or stream.codec_context is None:
                raise SpeechError(f"cannot read {self.name} as audio: it has no sound track of a known kind")
            yield container, stream

    def _frames(self, progress: Report) -> Iterator[tuple[float, Any]]:
        """Each decoded frame, after the seconds of silence that keep it at the time where a player has it."""
        seconds = 0.0
        with self._open() as (container, stream):
            expected = (container.start_time or 0) / 1e6 if container.streams.video else None
            for frame in self._decode(container, stream):
                jump = 0 if frame.time is None or expected is None else frame.time - expected
                if jump > LONGEST_DROPOUT_SECONDS or frame.rate <= 0:
                    raise SpeechError(f"{self.name} is damaged: its clock jumps at {seconds:.1f} s")
                silence = jump if jump >= SHORTEST_DROPOUT_SECONDS else 0
                length = frame.samples / frame.rate
                expected = None if frame.time is None else frame.time + length
                yield silence, frame
                seconds += silence + length
                progress(seconds / max(self._stated_duration, seconds, 1e-9))
        if seconds == 0:
            raise SpeechError(f"{self.name} holds no samples")
        # Rounding undoes the error of the sum.
        self._duration = round(seconds, 7)

    def _check_no_sound_after(self, position: int) -> None:
        """FFmpeg stops where a WAV file's header says, and does not tell if samples follow."""
        with open_input(self._path) as file:
            file.seek(position)
            rest = file.read(1 << 20)
        if len(rest.strip(b"\0")) > 4096 and not WAV_TRAILER.match(rest):
            raise SpeechError(
                f"{self.name} holds more sound than its header states, as if it were joined or never closed; "
                "`ffmpeg -ignore_length 1` can rewrite it"
            )

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        invalid_data = require("av", "reading audio").InvalidDataError
        lost, damaged, reached = 0, False, 0
        for packet in container.demux(stream):
            reached = reached if packet.pos is None else packet.pos + packet.size
            try:
                frames = packet.decode()
            except invalid_data:
                if container.format.name not in PACKET_STREAMS:
                    raise
                lost += not bytes(packet).startswith(TAGS)
                continue
            # What follows the last frame moves no time.
            damaged |= bool(lost and frames)
            yield from frames
        if container.format.name == "wav":
            self._check_no_sound_after(reached)
        if damaged and self._duration is None:
            warn(
                f"{self.name} is damaged: {lost} of its packets were passed over, so later times may be early"
            )
