"""Decoding with a language model or hot words, by `sternway.CtcDecoder`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.emissions import Emissions
from sternway.speech.errors import SpeechError, file_errors
from sternway.speech.inputs import FileName
from sternway.speech.progress import Report
from sternway.speech.search import Search
from sternway.speech.spelling import Speller
from sternway.speech.vocabulary import Heard, Vocabulary


def open_lm(lm: FileName) -> sw.NgramModel | Path:
    """The model in a file, or the folder that holds a `language_model` folder."""
    if not os.path.isdir(lm):
        with file_errors("read", lm):
            return sw.NgramModel(lm)
    folder = Path(os.path.abspath(lm))
    if folder.name != "language_model" and not (folder / "language_model").is_dir():
        raise SpeechError(f"{lm} is a folder, but has no language_model folder")
    return folder.parent if folder.name == "language_model" else folder


def make_decoder(
    vocabulary: Vocabulary, lm: sw.NgramModel | Path | None, hotwords: Sequence[str]
) -> sw.CtcDecoder:
    speller = Speller(vocabulary, [])

    def in_models_letters(word: str) -> str:
        """Without the punctuation and accents that the model lacks, as in a text to align."""
        tokens = speller.spell(word)
        return b"".join(vocabulary.pieces[token] for token in tokens).decode().strip() if tokens else word

    phrases = [" ".join(map(in_models_letters, phrase.split())) for phrase in hotwords]
    labels = [piece.decode(errors="ignore") for piece in vocabulary.pieces]
    if not isinstance(lm, Path):
        return sw.CtcDecoder(labels, lm, blank=vocabulary.blank, hotwords=phrases)
    with file_errors("read the language model in", lm):
        return sw.CtcDecoder.from_folder(lm, labels, blank=vocabulary.blank, hotwords=phrases)


def decode_words(
    emissions: Emissions, decoder: sw.CtcDecoder, beam_width: int | None, progress: Report
) -> tuple[list[Heard], NDArray[np.integer]]:
    """The words, and a path that has their tokens."""
    vocabulary = emissions.vocabulary
    heard_pieces = (vocabulary.pieces[token] for token in np.unique(emissions.greedy))
    if any(piece.decode(errors="ignore").encode() != piece for piece in heard_pieces):
        raise SpeechError(
            "the model spells characters as bytes, so it can use no language model or hot words"
        )
    if beam_width is None:
        transcripts = decoder.decode(emissions.log_probs, progress=progress)
    else:
        transcripts = decoder.decode(emissions.log_probs, progress=progress, beam_width=beam_width)
    words = transcripts[0].words if transcripts else []

    # The decoder gives each word's frames, and its tokens are aligned within them.
    speller = Speller(vocabulary, vocabulary.words_on(emissions.greedy))
    by_character = decoder.unit == "character"
    spellings = [speller.spell(word.text, by_character) for word in words]
    search = Search(emissions, spellings, speller.space)
    path = np.full(len(emissions.scores), vocabulary.blank)
    heard = []
    for at, word in enumerate(words):
        placed = spellings[at] and search.place(range(at, at + 1), range(word.start, word.end), ())
        path[word.start : word.end] = placed.path if placed else emissions.greedy[word.start : word.end]
        # A sentence in a script without spaces is one word to a decoder of words.
        parts = vocabulary.words_on(path[word.start : word.end], word.start)
        if "".join(part.text for part in parts) != word.text or not all(part.glued for part in parts[1:]):
            parts = [Heard(word.text, (), word.start, word.end, by_character)]
        heard += [replace(parts[0], glued=by_character), *parts[1:]]
    return heard, path
