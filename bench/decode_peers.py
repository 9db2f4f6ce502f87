"""Other CTC decoders, behind one signature, and the exact score that judges them. Class 0 is the blank."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sternway as sw

Scores = NDArray[np.float32]
"""Contiguous log-probabilities [T, V]."""


class Peer:
    """`decode` is the call to time. `readings` turns its result into the labels that it may stand for."""

    def __init__(self, decode: Callable[[Scores], Any], readings: Callable[[Any], list[list[int]]]) -> None:
        self.decode = decode
        self.readings = readings

    def log_probability(self, scores: Scores, result: Any) -> float:
        return max(log_probability(scores, labels) for labels in self.readings(result))


def log_probability(scores: Scores, labels: list[int]) -> float:
    targets = np.array([labels], np.int64)
    return -float(sw.ctc_loss(scores[:, None].astype(np.float64), targets, from_logits=False).item())


def collapse(path: Any) -> list[int]:
    path = np.asarray(path)
    return list(path[(np.diff(path, prepend=0) != 0) & (path != 0)].tolist())


def pyctcdecode(classes: int, width: int, separator: int | None = None) -> Peer:
    """With its default pruning. It drops a separator at the end, so both readings count."""
    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    from pyctcdecode import build_ctcdecoder

    letters = ["", *(" " if label == separator else chr(0x4E00 + label) for label in range(1, classes))]
    label_of = {letter: label for label, letter in enumerate(letters)}
    decoder = build_ctcdecoder(letters)
    endings = [""] if separator is None else ["", " "]
    return Peer(
        lambda scores: decoder.decode(scores, beam_width=width),
        lambda text: [[label_of[letter] for letter in text + ending] for ending in endings],
    )


def flashlight(classes: int, width: int, tokens: int | None = None, threshold: float = 50) -> Peer:
    """The lexicon-free decoder, with no language model. The defaults are those that torchaudio gives it."""
    from flashlight.lib.text import decoder as library

    options = library.LexiconFreeDecoderOptions(
        beam_size=width,
        beam_size_token=tokens or classes,
        beam_threshold=threshold,
        lm_weight=0,
        sil_score=0,
        log_add=False,
        criterion_type=library.CriterionType.CTC,
    )
    decoder = library.LexiconFreeDecoder(options, library.ZeroLM(), 0, 0, [])

    def decode(scores: Scores) -> Any:
        decoder.decode_begin()
        decoder.decode_step(scores.ctypes.data, *scores.shape)
        decoder.decode_end()
        return decoder.get_best_hypothesis(0)

    return Peer(decode, lambda best: [collapse(best.tokens)])
