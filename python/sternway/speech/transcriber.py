"""The transcriber: a recording in, the words that are said out."""

import numpy as np
from numpy.typing import NDArray

import sternway as sw
from sternway.speech.audio import Audio
from sternway.speech.emissions import Emissions
from sternway.speech.inputs import FileName
from sternway.speech.listener import Listener
from sternway.speech.progress import Report, ignore
from sternway.speech.timing import intervals_of, rule_for, tokens_of
from sternway.speech.transcript import Transcript, Word
from sternway.speech.words import Written


def beam_path(emissions: Emissions, beam_width: int, progress: Report) -> NDArray[np.integer]:
    """The likeliest path of the likeliest text."""
    batch, blank = emissions.log_probs[:, None], emissions.vocabulary.blank
    (hypotheses,) = sw.ctc_beam_decode(batch, beam_width=beam_width, blank=blank, progress=progress)
    targets = np.array([hypotheses[0].tokens], np.int64)
    path: NDArray[np.integer] = np.asarray(sw.ctc_align(batch, targets, blank=blank).paths)[0]
    return path


class Transcriber(Listener):
    """Writes down what is said. The model is loaded once, when it is first needed."""

    def transcribe(
        self,
        recording: Audio | Emissions | FileName,
        *,
        beam_width: int | None = None,
        raw_times: bool = False,
        progress: Report = ignore,
    ) -> Transcript:
        """Decodes greedily unless there is a `beam_width`."""
        emissions, progress = self._emissions(recording, progress)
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
