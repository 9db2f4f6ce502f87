"""From emissions to the words that were said."""

import numpy as np

import sternway as sw
from sternway._cli.emissions import Emissions
from sternway._cli.progress import Report
from sternway._cli.text import Written
from sternway._cli.transcript import Transcript, Word


def transcribe_words(emissions: Emissions, beam_width: int | None, progress: Report) -> Transcript:
    log_probs, vocabulary = emissions.log_probs, emissions.vocabulary
    if beam_width is None:
        # Greedy decoding, with the frames kept.
        path = log_probs.argmax(axis=1)
    else:
        batch = log_probs[:, None]
        (hypotheses,) = sw.ctc_beam_decode(
            batch, beam_width=beam_width, blank=vocabulary.blank, progress=progress
        )
        targets = np.array([hypotheses[0].tokens], np.int64)
        path = np.asarray(sw.ctc_align(batch, targets, blank=vocabulary.blank).paths)[0]

    words = [
        Word(
            Written(heard.text, heard.text),
            *emissions.seconds(heard.start, heard.end),
            emissions.confidence(path, heard.start, heard.end),
        )
        for heard in vocabulary.words_on(path)
    ]
    return Transcript(emissions.source, round(emissions.duration, 3), words)
