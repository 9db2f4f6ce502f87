"""What each command does, from its flags to its files."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from sternway._cli import output
from sternway._cli.alignment import align_words
from sternway._cli.audio import Audio
from sternway._cli.emissions import Emissions
from sternway._cli.emissions_file import load_emissions
from sternway._cli.formats import FORMATS
from sternway._cli.info import describe_library
from sternway._cli.messages import tell
from sternway._cli.model import Model
from sternway._cli.plot import check_plot, draw
from sternway._cli.progress import Progress
from sternway._cli.text import read_words
from sternway._cli.transcript import POOR_CONFIDENCE, Transcript
from sternway._cli.transcription import transcribe_words


def info(options: Namespace) -> None:
    output.write({output.STANDARD_STREAM: describe_library().encode()})


def align(options: Namespace) -> None:
    words = read_words(options.text)

    def find_words(emissions: Emissions, progress: Progress) -> Transcript:
        with progress.step("Aligning") as report:
            return align_words(emissions, words, allow_gaps=not options.no_gaps, progress=report)

    transcript = process(options, find_words, options.text)
    if not options.quiet:
        warn_of_doubts(transcript)


def transcribe(options: Namespace) -> None:
    def find_words(emissions: Emissions, progress: Progress) -> Transcript:
        with progress.step("Decoding") as report:
            return transcribe_words(emissions, options.beam_width, report)

    process(options, find_words)


def process(
    options: Namespace, find_words: Callable[[Emissions, Progress], Transcript], text: str | None = None
) -> Transcript:
    # Whatever can be checked is checked before the model runs, which may take many minutes.
    inputs = [options.audio, text, options.emissions, options.vocabulary, options.model]
    output.check(
        [name for name in (options.output, options.plot) if name is not None],
        [name for name in inputs if name is not None],
    )
    audio = None if options.audio is None else Audio(options.audio)
    if options.plot is not None:
        assert audio is not None
        check_plot(audio, options.plot_range)

    progress = Progress(options.quiet)
    transcript = find_words(get_emissions(options, audio, progress), progress)

    files = {}
    if options.plot is not None:
        assert audio is not None
        with progress.step("Drawing") as report:
            kind = Path(options.plot).suffix[1:].lower()
            files[options.plot] = draw(transcript, audio, options.plot_range, kind, report)
    files[options.output] = FORMATS[options.format](transcript).encode(errors="replace")
    output.write(files)
    return transcript


def get_emissions(options: Namespace, audio: Audio | None, progress: Progress) -> Emissions:
    if options.emissions is None:
        assert audio is not None
        model = Model(options.model, options.model_device or "cpu", show_download=progress.visible)
        with progress.step("Listening") as report:
            return model.run(audio, report)
    emissions = load_emissions(
        options.emissions, options.vocabulary, options.blank, options.frame_rate, audio
    )
    covered = len(emissions.log_probs) / emissions.frame_rate
    if covered < min(0.9 * emissions.duration, emissions.duration - 0.5) and not options.quiet:
        tell(f"warning: the emissions cover only {covered:.1f} s of {emissions.duration:.1f} s")
    return emissions


def warn_of_doubts(transcript: Transcript) -> None:
    unspelled = [word.text for word in transcript.words if not word.spelled]
    if unspelled:
        listed = " ".join(unspelled[:5]) + (f" and {len(unspelled) - 5} more" if unspelled[5:] else "")
        tell(f"warning: the model cannot spell these, so their times are estimates: {listed}")
    confidences = [word.confidence for word in transcript.words if word.spelled]
    if confidences and (mean := sum(confidences) / len(confidences)) < POOR_CONFIDENCE:
        tell(f"warning: the mean confidence is only {mean:.2f}; is this the right text, and the right model?")
