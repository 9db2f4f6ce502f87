"""pyctcdecode's interface, on `sternway.CtcDecoder`: `from sternway.pyctcdecode import build_ctcdecoder`."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sternway import _core
from sternway import _decoder_folder as files
from sternway._ctc_decoder import CtcDecoder, SearchOptions, as_strings
from sternway._hypothesis import Transcript
from sternway._ngram_model import AnyPath, NgramModel

__all__ = ["Alphabet", "BeamSearchDecoderCTC", "LanguageModel", "build_ctcdecoder"]

WordFrames: TypeAlias = list[tuple[str, tuple[int, int]]]


class LMState(NamedTuple):
    """The last words of a beam. As `lm_start_state`, it lets the next utterance go on from them."""

    words: tuple[str, ...]


class Alphabet:
    """Labels in pyctcdecode's form: the blank is "", and a word starts after " " or, in subwords, at "▁"."""

    def __init__(self, labels: list[str], is_bpe: bool) -> None:
        self._labels = list(labels)
        self.is_bpe = is_bpe

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    @classmethod
    def build_alphabet(cls, labels: Iterable[str]) -> Alphabet:
        """Brings a model's labels into that form. If none is a blank, the blank is one more class."""
        given = as_strings("labels", labels)
        if len(set(given)) < len(given):
            twice = next(label for label in given if given.count(label) > 1)
            raise _core.ValueError(f"build_ctcdecoder: labels has {twice!r} twice")
        is_word_piece = any(label.startswith("##") for label in given)
        is_bpe = is_word_piece or any(label.startswith("▁") for label in given)

        def standard(label: str) -> str:
            if tag := re.fullmatch(r"[<\[](.+)[>\]]", label):
                return {"pad": "", "unk": "▁⁇▁" if is_bpe else "⁇"}.get(tag[1].lower(), label)
            if is_word_piece and label.strip("▁⁇"):
                return label[2:] if label.startswith("##") else f"▁{label}"
            return " " if label == "|" and not is_bpe and " " not in given else label

        texts = list(map(standard, given))
        if "" not in texts and "_" in texts and not is_bpe:
            texts[texts.index("_")] = ""
        return cls(texts if "" in texts else [*texts, ""], is_bpe)


class LanguageModel:
    """A model, the words that count as known, and the weights."""

    def __init__(
        self,
        kenlm_model: NgramModel | AnyPath,
        unigrams: Collection[str] | None = None,
        alpha: float = 0.5,
        beta: float = 1.5,
        unk_score_offset: float = -10.0,
        score_boundary: bool = True,
    ) -> None:
        self._model = kenlm_model if isinstance(kenlm_model, NgramModel) else NgramModel(kenlm_model)
        self._unigrams = None if unigrams is None else list(as_strings("unigrams", unigrams)) or None
        self.alpha = alpha
        self.beta = beta
        self.unk_score_offset = unk_score_offset
        self.score_boundary = score_boundary

    @property
    def order(self) -> int:
        return self._model.order

    def _weights(self) -> dict[str, Any]:
        numbers = {name: float(getattr(self, name)) for name in ("alpha", "beta", "unk_score_offset")}
        return {**numbers, "score_boundary": bool(self.score_boundary)}


def as_log_scores(logits: ArrayLike) -> NDArray[Any]:
    """Takes the logarithm of rows that are probabilities. The decoder normalises any others."""
    scores = np.asarray(logits)
    if scores.dtype.kind in "biu":
        scores = scores.astype(np.float32)
    # The first row alone rules out nearly all logits.
    may_be_probabilities = scores.ndim == 2 and scores.size > 0 and scores[0].min() >= 0 and scores.min() >= 0
    if may_be_probabilities and abs(scores.sum(axis=1, dtype=np.float64).mean() - 1) < 0.01:
        return np.asarray(np.log(np.maximum(scores, 1e-15, dtype=np.float64)))
    return scores


@functools.lru_cache(maxsize=1)
def single_words(phrases: tuple[str, ...]) -> tuple[str, ...]:
    """pyctcdecode rewards each word of a phrase by itself."""
    return tuple(" ".join(phrases).split())


def word_frames(transcript: Transcript) -> WordFrames:
    return [(text, (start, end)) for text, start, end, _ in transcript.words]


class BeamSearchDecoderCTC:
    """The batch methods take pyctcdecode's `pool`, but run on sternway's threads instead."""

    def __init__(self, alphabet: Alphabet, language_model: LanguageModel | None = None) -> None:
        self._alphabet = alphabet
        self._language_model = language_model
        self._decoder = CtcDecoder(
            alphabet.labels,
            language_model._model if language_model else None,
            blank=alphabet.labels.index("") if "" in alphabet.labels else None,
            known_words=language_model._unigrams if language_model else None,
        )

    def reset_params(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        unk_score_offset: float | None = None,
        lm_score_boundary: bool | None = None,
    ) -> None:
        """Changes the weights that are given."""
        values = (alpha, beta, unk_score_offset, lm_score_boundary)
        for name, value in zip(files.WEIGHT_NAMES, values, strict=True):
            if value is not None and not isinstance(value, int | float | np.number | np.bool_):
                raise _core.ValueError(f"reset_params: {name} is {value!r}, but must be a number")
            if value is not None and self._language_model:
                setattr(self._language_model, name, value)

    def cleanup(self) -> None:
        """Does nothing: a model is freed along with its last decoder."""

    @classmethod
    def clear_class_models(cls) -> None:
        """Does nothing, like `cleanup`."""

    def decode(
        self,
        logits: ArrayLike,
        beam_width: int = 100,
        beam_prune_logp: float = -10.0,
        token_min_logp: float = -5.0,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = 10.0,
        lm_start_state: LMState | None = None,
    ) -> str:
        """The best text for [T, V] logits, log-probabilities or probabilities."""
        options = self._options(beam_width, beam_prune_logp, token_min_logp, True, hotwords, hotword_weight)
        options["context"] = " ".join(lm_start_state.words) if lm_start_state else ""
        return self._decoder.decode(as_log_scores(logits), **options)[0].text

    def decode_beams(
        self,
        logits: ArrayLike,
        beam_width: int = 100,
        beam_prune_logp: float = -10.0,
        token_min_logp: float = -5.0,
        prune_history: bool = False,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = 10.0,
        lm_start_state: LMState | None = None,
    ) -> list[tuple[str, LMState | None, WordFrames, float, float]]:
        """(text, state, [(word, (start, end))], acoustic score, total score) for each beam, best first."""
        options = self._options(
            beam_width, beam_prune_logp, token_min_logp, prune_history, hotwords, hotword_weight
        )
        before = lm_start_state.words if lm_start_state else ()
        options.update({"n_best": beam_width, "context": " ".join(before)})
        return [
            (beam.text, self._state_after(before, beam), word_frames(beam), beam.acoustic_score, beam.score)
            for beam in self._decoder.decode(as_log_scores(logits), **options)
        ]

    def decode_batch(
        self,
        pool: object,
        logits_list: Iterable[ArrayLike],
        beam_width: int = 100,
        beam_prune_logp: float = -10.0,
        token_min_logp: float = -5.0,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = 10.0,
    ) -> list[str]:
        """`decode` for each item."""
        options = self._options(beam_width, beam_prune_logp, token_min_logp, True, hotwords, hotword_weight)
        batch = self._decoder.decode_batch(list(map(as_log_scores, logits_list)), **options)
        return [beams[0].text for beams in batch]

    def decode_beams_batch(
        self,
        pool: object,
        logits_list: Iterable[ArrayLike],
        beam_width: int = 100,
        beam_prune_logp: float = -10.0,
        token_min_logp: float = -5.0,
        prune_history: bool = False,
        hotwords: Iterable[str] | None = None,
        hotword_weight: float = 10.0,
    ) -> list[list[tuple[str, WordFrames, float, float]]]:
        """`decode_beams` for each item, without the states."""
        options = self._options(
            beam_width, beam_prune_logp, token_min_logp, prune_history, hotwords, hotword_weight
        )
        options["n_best"] = beam_width
        return [
            [(beam.text, word_frames(beam), beam.acoustic_score, beam.score) for beam in beams]
            for beams in self._decoder.decode_batch(list(map(as_log_scores, logits_list)), **options)
        ]

    def save_to_dir(self, filepath: str | os.PathLike[str]) -> None:
        """Writes `alphabet.json` and `language_model/`, as Hugging Face's models have them."""
        if model := self._language_model:
            saved = files.SavedModel(model._model, model._unigrams, model._weights())
            files.write_model(Path(filepath) / files.LANGUAGE_MODEL, saved)
        files.write_alphabet(Path(filepath), self._alphabet.labels, self._alphabet.is_bpe)

    @classmethod
    def load_from_dir(
        cls, filepath: str | os.PathLike[str], unigram_encoding: str | None = None
    ) -> BeamSearchDecoderCTC:
        """Reads what `save_to_dir` writes. The folder may hold other files."""
        alphabet = Alphabet(*files.read_alphabet(Path(filepath)))
        if not (folder := Path(filepath) / files.LANGUAGE_MODEL).exists():
            return cls(alphabet)
        model, unigrams, weights = files.read_model(folder, unigram_encoding)
        return cls(alphabet, LanguageModel(model, unigrams, **weights))

    @classmethod
    def load_from_hf_hub(
        cls, model_id: str, cache_dir: str | None = None, **kwargs: Any
    ) -> BeamSearchDecoderCTC:
        """Downloads the decoder's files of a model. `kwargs` go to `huggingface_hub.snapshot_download`."""
        from huggingface_hub import snapshot_download

        kwargs.setdefault("allow_patterns", [files.ALPHABET, f"{files.LANGUAGE_MODEL}/*"])
        return cls.load_from_dir(snapshot_download(model_id, cache_dir=cache_dir, **kwargs))

    def _options(
        self,
        beam_width: int,
        beam_prune_logp: float,
        token_min_logp: float,
        prune_history: bool,
        hotwords: Iterable[str] | None,
        hotword_weight: float,
    ) -> SearchOptions:
        if not beam_prune_logp <= 0:
            raise _core.ValueError(f"decode: beam_prune_logp is {beam_prune_logp}, but must be at most 0")
        options = self._language_model._weights() if self._language_model else {}
        options.update(beam_width=beam_width, beam_threshold=-beam_prune_logp)
        options.update(token_min_logp=token_min_logp, prune_history=prune_history)
        if hotwords is not None:
            options.update(
                hotwords=single_words(as_strings("hotwords", hotwords)), hotword_weight=hotword_weight
            )
        return cast(SearchOptions, options)

    def _state_after(self, before: tuple[str, ...], beam: Transcript) -> LMState | None:
        if not self._language_model:
            return None
        order = self._language_model.order
        return LMState((*before, *(word.text for word in beam.words[-order:]))[-order:])


def build_ctcdecoder(
    labels: Iterable[str],
    kenlm_model_path: AnyPath | None = None,
    unigrams: Collection[str] | None = None,
    alpha: float = 0.5,
    beta: float = 1.5,
    unk_score_offset: float = -10.0,
    lm_score_boundary: bool = True,
) -> BeamSearchDecoderCTC:
    """A decoder for a model's labels. Without `unigrams`, all words of the language model are known."""
    alphabet = Alphabet.build_alphabet(labels)
    if kenlm_model_path is None:
        return BeamSearchDecoderCTC(alphabet)
    model = LanguageModel(kenlm_model_path, unigrams, alpha, beta, unk_score_offset, lm_score_boundary)
    return BeamSearchDecoderCTC(alphabet, model)
