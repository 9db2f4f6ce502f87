"""Synthetic lines of Chinese text, drawn as PaddleOCR's recognisers get them."""

from __future__ import annotations

import dataclasses
import itertools
import string
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

HEIGHT, WIDTH = 32, 320
LONGEST_LINE = 12


def alphabet(size: int) -> str:
    """Digits, letters, and then the characters of GB 2312, whose common ones come first."""
    codes = itertools.product(range(0xB0, 0xF8), range(0xA1, 0xFF))
    hanzi = "".join(bytes(code).decode("gb2312", "replace") for code in codes).replace("\ufffd", "")
    characters = string.digits + string.ascii_letters + hanzi
    if not 1 <= size <= len(characters):
        raise ValueError(f"the alphabet can have from 1 to {len(characters)} characters, not {size}")
    return characters[:size]


@dataclasses.dataclass(frozen=True)
class Lines:
    images: NDArray[np.float32]
    """[B, 1, HEIGHT, WIDTH], from -1 to 1."""
    labels: NDArray[np.int32]
    """[B, LONGEST_LINE]. Class 0 is the blank, which also pads."""
    lengths: NDArray[np.int64]


class LineMaker:
    def __init__(self, font: Path, characters: str, seed: int = 0) -> None:
        self._fonts = [ImageFont.truetype(font, size) for size in (22, 23, 24, 25)]
        self._characters = characters
        self._random = np.random.default_rng(seed)

    def batch(self, count: int) -> Lines:
        lengths = self._random.integers(3, LONGEST_LINE + 1, count)
        labels = self._random.integers(1, len(self._characters) + 1, (count, LONGEST_LINE), np.int32)
        labels[np.arange(LONGEST_LINE) >= lengths[:, None]] = 0
        texts = ["".join(self._characters[label - 1] for label in row if label) for row in labels]
        images = np.stack([self._draw(text) for text in texts])[:, None] / 127.5 - 1
        images += self._random.normal(0, 0.1, images.shape)
        return Lines(images.astype(np.float32), labels, lengths)

    def _draw(self, text: str) -> NDArray[np.uint8]:
        left, top, font, paper, ink = self._random.integers([16, 4, len(self._fonts), 60, 60]).tolist()
        image = Image.new("L", (WIDTH, HEIGHT), 255 - paper)
        ImageDraw.Draw(image).text((left, top), text, fill=ink, font=self._fonts[font])
        return np.asarray(image)
