"""Real speech for benchmarks and tests: five LibriVox clips, from Debian's pocketsphinx-testdata."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sternway.speech import DEFAULT_MODEL as MODEL
from sternway.speech import Model

FOLDER = Path("/usr/share/pocketsphinx/test/data/librivox")
RATE = 16_000
# The model's classes. The first is the blank.
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
SEPARATOR = TOKENS.index("|")


class Clip(NamedTuple):
    audio: Path
    text: str


def clips() -> list[Clip]:
    if not FOLDER.is_dir():
        raise FileNotFoundError(f"{FOLDER} is missing; install Debian's pocketsphinx-testdata")
    listed = re.findall(r"<s> (.*) </s> \((.*)\)", (FOLDER / "transcription").read_text())
    return [Clip(FOLDER / f"{name}.wav", text) for text, name in listed]


def labels(word: str) -> list[int]:
    """The classes of the word's letters, and the separator after them."""
    return [*map(TOKENS.index, word.upper()), SEPARATOR]


@functools.cache
def _model() -> Model:
    return Model(MODEL)


@functools.cache
def log_probs(audio: Path) -> NDArray[np.float32]:
    """[frames, classes] at 50 frames a second. The model hears each file once, so callers share the array."""
    return np.ascontiguousarray(_model().listen(audio).log_probs)
