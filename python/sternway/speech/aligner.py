"""The aligner: a recording and its text in, the time of each word out."""

import os
from dataclasses import replace

from sternway.speech.alignment import align_words
from sternway.speech.audio import Audio
from sternway.speech.emissions import Emissions
from sternway.speech.errors import SpeechError, listed, warn
from sternway.speech.inputs import FileName
from sternway.speech.listener import Listener
from sternway.speech.progress import Report, ignore
from sternway.speech.text import Text, read_text
from sternway.speech.timing import rule_for
from sternway.speech.transcript import POOR_CONFIDENCE, Transcript

# How numbers are tried when no language is given. A reading is used only if it is heard.
DEFAULT_LANGUAGE = "en"


def check_length(text: Text, recording: Audio | Emissions) -> None:
    """Refuses at once a text that is far too long, or has no words, which needs no model."""
    needed = text.least_seconds
    if not (recording.lasts(needed) if isinstance(recording, Audio) else recording.duration >= needed):
        duration = recording.duration() if isinstance(recording, Audio) else recording.duration
        raise SpeechError(f"{text.name} is too long for the audio: nobody could say it in {duration:.1f} s")
    if not text.words:
        raise SpeechError(f"{text.name} holds no words")


def warn_of_doubts(transcript: Transcript) -> None:
    words = [word for word in transcript.words if word.spoken or not word.written.aside]
    if unspelled := [word.text for word in words if not word.spelled]:
        warn(f"the model cannot spell these, so their times are estimates: {listed(unspelled)}")
    if unspoken := [word.text for word in words if not word.spoken]:
        warn(f"nobody seems to say these, so they take no time: {listed(unspoken)}")
    confidences = [word.confidence for word in words if word.spelled] if words else [0]
    if confidences and (mean := sum(confidences) / len(confidences)) < POOR_CONFIDENCE:
        warn(f"the mean confidence is only {mean:.2f}; is this the right text, and the right model?")


class Aligner(Listener):
    """Times the words of texts. The model is loaded once, when it is first needed."""

    def align(
        self,
        recording: Audio | Emissions | FileName,
        text: Text | str | os.PathLike[str],
        *,
        gaps: bool = True,
        skips: bool = True,
        raw_times: bool = False,
        progress: Report = ignore,
    ) -> Transcript:
        """A `str` is the text itself, and a `Path` its file.

        `gaps` allows speech that the text leaves out, and `skips` words that nobody says. With `raw_times`
        a word lasts from the first frame of its first token to the last of its last.
        """
        if isinstance(text, str) and "." in text and os.path.isfile(text):
            raise SpeechError(f"{text} is the name of a file; pass it as a Path, or pass its contents")
        text = Text(text) if isinstance(text, str) else text if isinstance(text, Text) else read_text(text)
        recording = recording if isinstance(recording, Audio | Emissions) else Audio(recording)
        check_length(text, recording)
        emissions, progress = self._emissions(recording, progress)
        transcript = align_words(
            emissions,
            text.words,
            language=self.language or emissions.language or DEFAULT_LANGUAGE,
            allow_gaps=gaps,
            allow_skips=skips,
            rule=rule_for(emissions, raw_times),
            progress=progress,
        )
        warn_of_doubts(transcript)
        return replace(transcript, subtitles=text.subtitles)
