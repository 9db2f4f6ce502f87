"""The transcriber: a recording in, the words that are said out."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.audio import Audio
from sternway.speech.emissions import Emissions
from sternway.speech.errors import SpeechError
from sternway.speech.inputs import FileName
from sternway.speech.listener import Listener
from sternway.speech.model import DEFAULT_MODEL, Model
from sternway.speech.progress import Report, ignore
from sternway.speech.timing import intervals_of, rule_for, tokens_of
from sternway.speech.transcript import Transcript, Word
from sternway.speech.vocabulary import Vocabulary
from sternway.speech.word_decoding import decode_words, make_decoder, open_lm
from sternway.speech.words import Written


def beam_path(emissions: Emissions, beam_width: int, progress: Report) -> NDArray[np.integer]:
    """The likeliest path of the likeliest text."""
    batch, blank = emissions.log_probs[:, None], emissions.vocabulary.blank
    (hypotheses,) = sw.ctc_beam_decode(batch, beam_width=beam_width, blank=blank, progress=progress)
    targets = np.array([hypotheses[0].tokens], np.int64)
    path: NDArray[np.integer] = np.asarray(sw.ctc_align(batch, targets, blank=blank).paths)[0]
    return path


class Transcriber(Listener):
    """Writes down what is said. The model is loaded once, when it is first needed.

    `lm` is an n-gram model's file, or a folder that has a `language_model` folder. By default it is the
    model's own, if it has one, and False means none. `hotwords` are phrases to favour.
    """

    def __init__(
        self,
        model: Model | FileName = DEFAULT_MODEL,
        *,
        device: str = "cpu",
        language: str | None = None,
        lm: FileName | Literal[False] | None = None,
        hotwords: Iterable[str] = (),
    ) -> None:
        super().__init__(model, device=device, language=language)
        if isinstance(hotwords, str):
            raise SpeechError("hotwords must be a list of phrases, not one string")
        self._lm = open_lm(lm) if lm else None
        self._uses_own_lm = lm is None
        self._hotwords = [phrase for phrase in hotwords if phrase.strip()]
        self._decoders: dict[tuple[object, ...], sw.CtcDecoder | None] = {}

    def decoder_for(self, vocabulary: Vocabulary) -> sw.CtcDecoder | None:
        """None if there is neither a language model nor a hot word. It is built once for each vocabulary."""
        is_own = self._uses_own_lm and isinstance(self._model, Model) and vocabulary is self._model.vocabulary
        key = (is_own, vocabulary.blank, *vocabulary.pieces)
        if key not in self._decoders:
            lm = self.model.folder_with_lm() if is_own else self._lm
            self._decoders[key] = (
                make_decoder(vocabulary, lm, self._hotwords) if lm or self._hotwords else None
            )
        return self._decoders[key]

    def transcribe(
        self,
        recording: Audio | Emissions | FileName,
        *,
        beam_width: int | None = None,
        raw_times: bool = False,
        progress: Report = ignore,
    ) -> Transcript:
        """Decodes greedily, unless there is a language model, a hot word or a `beam_width`."""
        emissions, progress = self._emissions(recording, progress)
        if decoder := self.decoder_for(emissions.vocabulary):
            heard, path = decode_words(emissions, decoder, beam_width, progress)
        else:
            path = emissions.greedy if beam_width is None else beam_path(emissions, beam_width, progress)
            heard = emissions.vocabulary.words_on(path)
        progress(1)

        rule, spans = rule_for(emissions, raw_times), [(word.start, word.end) for word in heard]
        words = [
            Word(
                Written(word.text, word.text, glued=word.glued),
                *times,
                emissions.confidence(path, *span),
                tokens=tokens_of(path, span, times, emissions, rule),
            )
            for word, span, times in zip(heard, spans, intervals_of(spans, emissions, rule), strict=True)
        ]
        return Transcript(emissions.source, round(emissions.duration, 3), words)
