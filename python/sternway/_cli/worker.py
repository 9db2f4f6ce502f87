"""The work on one recording, from the flags to the files."""

import os
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sternway import speech
from sternway._cli.progress import Progress
from sternway.speech import output
from sternway.speech.aligner import check_length
from sternway.speech.emissions_file import description_of, emissions_files
from sternway.speech.plot import check_plot, draw
from sternway.speech.text_file import read_file


@dataclass(frozen=True)
class Job:
    """The files of one recording. Those that the flags do not ask for are None."""

    audio: str | None
    text: str | None
    emissions: str | None
    output: str
    saved_emissions: str | None

    @property
    def inputs(self) -> list[str]:
        description = self.emissions and description_of(self.emissions)
        return [name for name in (self.audio, self.text, self.emissions, description) if name]

    @property
    def outputs(self) -> list[str]:
        saved = [self.saved_emissions, description_of(self.saved_emissions)] if self.saved_emissions else []
        return [self.output, *saved]


def make_listener(options: Namespace) -> speech.Aligner | speech.Transcriber:
    model, device = options.model or speech.DEFAULT_MODEL, options.model_device or "cpu"
    if options.command == "align":
        return speech.Aligner(model, device=device, language=options.language)
    hotwords = read_file(options.hotwords, options.encoding).splitlines() if options.hotwords else []
    lm: str | Literal[False] | None = False if options.no_lm else options.lm
    return speech.Transcriber(model, device=device, language=options.language, lm=lm, hotwords=hotwords)


class Worker:
    def __init__(self, options: Namespace) -> None:
        self.options, self.progress = options, Progress(options.quiet)
        if options.quiet:
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        self._listener = make_listener(options)

    def prepare(self) -> None:
        """Loads what all recordings share, so that a fault in it shows before any of them is heard."""
        if self.options.emissions is None:
            vocabulary = self._listener.model.vocabulary
            if isinstance(self._listener, speech.Transcriber):
                self._listener.decoder_for(vocabulary)

    def run(self, job: Job) -> None:
        options = self.options
        # Whatever can be checked is checked before the model runs, which may take many minutes.
        text = None if job.text is None else speech.read_text(job.text, encoding=options.encoding)
        shared = [name for name in (options.vocabulary, options.model, options.lm, options.hotwords) if name]
        output.check(job.outputs + ([options.plot] if options.plot else []), job.inputs + shared)
        audio = None if job.audio is None else speech.Audio(job.audio, channel=options.channel)
        if audio and text:
            check_length(text, audio)
        if audio and options.plot:
            check_plot(audio, options.plot_range)

        self.prepare()
        emissions = self._emissions(job, audio)
        transcript = self._find_words(emissions, text)

        files = emissions_files(emissions, job.saved_emissions) if job.saved_emissions else {}
        if audio and options.plot:
            with self.progress.step("Drawing") as report:
                kind = Path(options.plot).suffix[1:].lower()
                files[options.plot] = draw(transcript, audio, options.plot_range, kind, report)
        # The result comes last, since a folder's run takes it as the sign that the recording is done.
        files[job.output] = speech.render(transcript, options.format).encode(errors="replace")
        output.write(files)

    def _emissions(self, job: Job, audio: speech.Audio | None) -> speech.Emissions:
        options = self.options
        if job.emissions is None:
            assert audio is not None
            with self.progress.step("Listening") as report:
                return self._listener.model.listen(audio, report)
        # Plain text has no times, so any rate will do.
        needs_no_rate = audio is None and options.format == "txt"
        return speech.load_emissions(
            job.emissions,
            options.vocabulary,
            audio=audio,
            blank=options.blank,
            frame_rate=options.frame_rate or (1 if needs_no_rate else None),
            language=options.language,
            encoding=options.encoding,
        )

    def _find_words(self, emissions: speech.Emissions, text: speech.Text | None) -> speech.Transcript:
        options, listener = self.options, self._listener
        if isinstance(listener, speech.Aligner):
            assert text is not None
            with self.progress.step("Aligning") as report:
                gaps, skips = not options.no_gaps, not options.no_skips
                return listener.align(
                    emissions, text, gaps=gaps, skips=skips, raw_times=options.raw_times, progress=report
                )
        with self.progress.step("Decoding") as report:
            return listener.transcribe(
                emissions, beam_width=options.beam_width, raw_times=options.raw_times, progress=report
            )
