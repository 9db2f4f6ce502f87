"""The beam search over words, and its stream."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from sternway import _core
from sternway._hypothesis import StreamUpdate, Transcript
from sternway._ngram_model import AnyPath, NgramModel

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sternway._core import _Array

DEFAULT_HOTWORD_WEIGHT = 10.0


class SearchOptions(TypedDict, total=False):
    """docs/language-models.md explains these. Their defaults are those of `SearchOptions` in C++."""

    alpha: float
    beta: float
    unk_score_offset: float
    score_boundary: bool
    context: str
    hotwords: Iterable[str] | Mapping[str, float] | None
    hotword_weight: float
    n_best: int
    beam_width: int
    beam_threshold: float
    token_min_logp: float
    prune_history: bool | None
    max_delay: int


def as_strings(name: str, strings: Iterable[str]) -> tuple[str, ...]:
    """Refuses one string, or a path, which would otherwise count as a list of its characters."""
    if isinstance(strings, str | bytes) or not isinstance(strings, Iterable):
        raise _core.TypeError(f"CtcDecoder: {name} is {strings!r}, but must be a list of strings")
    return tuple(strings)


def labels_in_order(labels: Iterable[str] | Mapping[str, int]) -> tuple[str, ...]:
    if not isinstance(labels, Mapping):
        return as_strings("labels", labels)
    by_class = {index: label for label, index in labels.items() if isinstance(index, int)}
    if set(by_class) != set(range(len(labels))):
        raise _core.ValueError(f"CtcDecoder: labels must map to each class from 0 to {len(labels) - 1} once")
    return tuple(by_class[index] for index in range(len(labels)))


class DecoderStream:
    """One search that takes its frames in chunks. `CtcDecoder.stream` makes it."""

    __module__ = "sternway"

    def __init__(self, native: _core._DecoderStream) -> None:
        self._native = native

    @property
    def frames(self) -> int:
        """How many it has taken."""
        return self._native.frames()

    def push(self, log_probs: _Array, *, progress: Callable[[float], object] | None = None) -> StreamUpdate:
        """Takes [T, V] more scores. Returns the words that became final, and a guess at the rest."""
        return self._native.push(log_probs, progress)

    def finish(self) -> list[Transcript]:
        """What `decode` gives for all frames so far, however they were cut. More may be pushed after it."""
        return self._native.finish()


# By labels and native model. A pool's worker unpickles the decoder for every task, and need not build it.
_LIVE_DECODERS: weakref.WeakValueDictionary[tuple[object, ...], CtcDecoder] = weakref.WeakValueDictionary()


class CtcDecoder:
    """A beam search that turns CTC scores into words, with a language model and hot words.

    `labels` has the text of each class, or maps texts to classes. `options` are the defaults of every call:
    alpha, beta, unk_score_offset, score_boundary, context, hotwords, hotword_weight, n_best, beam_width,
    beam_threshold, token_min_logp, prune_history and max_delay. Threads may share a decoder.
    """

    __module__ = "sternway"

    def __init__(
        self,
        labels: Iterable[str] | Mapping[str, int],
        model: NgramModel | AnyPath | None = None,
        *,
        blank: int | None = None,
        allowed_words: Iterable[str] | None = None,
        known_words: Iterable[str] | None = None,
        unit: Literal["word", "character"] | None = None,
        **options: Unpack[SearchOptions],
    ) -> None:
        self._labels = labels_in_order(labels)
        self._model = model if model is None or isinstance(model, NgramModel) else NgramModel(model)
        self._allowed_words = None if allowed_words is None else as_strings("allowed_words", allowed_words)
        self._known_words = None if known_words is None else as_strings("known_words", known_words)
        native_model = None if self._model is None else self._model._native
        self._native = _core._ctc_decoder(
            self._labels, native_model, blank, self._allowed_words, self._known_words, unit
        )
        if isinstance(hotwords := options.get("hotwords"), Mapping):
            options["hotwords"] = dict(hotwords)
        elif hotwords is not None:
            options["hotwords"] = as_strings("hotwords", hotwords)
        self._options = options
        self._last_hotwords: tuple[object, _core._Hotwords] | None = None
        self._native_options: dict[str, Any] = {}
        self._native_options = self._resolve(options)
        self._native.check(self._native_options)
        _LIVE_DECODERS.setdefault((self._labels, native_model), self)

    @classmethod
    def from_folder(
        cls,
        folder: str | os.PathLike[str],
        labels: Iterable[str] | Mapping[str, int] | None = None,
        **arguments: Any,
    ) -> CtcDecoder:
        """The decoder of a Hugging Face model's local folder: its `alphabet.json` and `language_model/`.

        `labels`, and the other arguments of the constructor, replace what the folder says.
        """
        from pathlib import Path

        from sternway import _decoder_folder as files

        if labels is None:
            labels, _ = files.read_alphabet(Path(folder))
        model, unigrams, weights = files.read_model(Path(folder) / files.LANGUAGE_MODEL)
        return cls(labels, **{"model": model, "known_words": unigrams, **weights, **arguments})

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    @property
    def model(self) -> NgramModel | None:
        return self._model

    @property
    def blank(self) -> int:
        return self._native.blank()

    @property
    def unit(self) -> str:
        """What the model scores, and what a `Word` is: "word" or "character"."""
        return self._native.unit()

    def decode(
        self,
        log_probs: _Array,
        *,
        progress: Callable[[float], object] | None = None,
        **options: Unpack[SearchOptions],
    ) -> list[Transcript]:
        """Up to `n_best` transcripts of [T, V] logits or log-probabilities, best first."""
        return self._native.decode(log_probs, self._resolve(options), progress)

    def decode_batch(
        self,
        log_probs: Sequence[_Array] | _Array | _core.Ragged,
        input_lengths: _Array | None = None,
        *,
        batch_first: bool = False,
        progress: Callable[[float], object] | None = None,
        **options: Unpack[SearchOptions],
    ) -> list[list[Transcript]]:
        """`decode` on threads, for a list of [T, V] or for scores and lengths as `ctc_loss` takes them."""
        resolved = self._resolve(options)
        return self._native.decode_batch(log_probs, input_lengths, batch_first, resolved, progress)

    def stream(self, *, keep_final: bool = True, **options: Unpack[SearchOptions]) -> DecoderStream:
        """Without `keep_final`, it forgets words once `push` has returned them as final."""
        return DecoderStream(self._native.stream(self._resolve(options), keep_final))

    def _resolve(self, options: SearchOptions) -> dict[str, Any]:
        """The defaults overridden by a call's options, with the hot words compiled."""
        resolved = {**self._native_options, **options}
        if "hotwords" in options or "hotword_weight" in options:
            resolved.pop("hotword_weight", None)
            given: SearchOptions = {**self._options, **options}
            phrases = given.get("hotwords")
            phrases = () if phrases is None else phrases
            resolved["hotwords"] = self._compile(phrases, given.get("hotword_weight", DEFAULT_HOTWORD_WEIGHT))
        return resolved

    def _compile(self, hotwords: Iterable[str] | Mapping[str, float], weight: float) -> _core._Hotwords:
        """Keeps the last result, since callers tend to pass the same list for every utterance."""
        phrases = as_strings("hotwords", hotwords)
        weights = tuple(hotwords.values()) if isinstance(hotwords, Mapping) else None
        key = (phrases, weights, weight)
        if (last := self._last_hotwords) is not None and last[0] == key:
            return last[1]
        compiled = self._native.compile(phrases, weights or (weight,) * len(phrases))
        if left_out := compiled.unspellable():
            shown = ", ".join(map(repr, left_out[:5])) + (
                f" and {len(left_out) - 5} more" if left_out[5:] else ""
            )
            warnings.warn(f"hot words that the labels cannot spell are left out: {shown}", stacklevel=4)
        self._last_hotwords = (key, compiled)
        return compiled

    def __getstate__(self) -> dict[str, Any]:
        words = {"allowed_words": self._allowed_words, "known_words": self._known_words}
        setup = {"labels": self._labels, "model": self._model, "blank": self.blank, "unit": self.unit}
        return {**setup, **words, **self._options}

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        model = arguments["model"]
        live = _LIVE_DECODERS.get((arguments["labels"], model and model._native))
        if live is not None and live.__getstate__() | {"model": model} == arguments:
            vars(self).update(vars(live))
        else:
            CtcDecoder.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"<CtcDecoder of {len(self._labels)} labels, by {self.unit}, with {self._model or 'no model'}>"
