"""The words drawn over the spectrogram, in rows like lines of music."""

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sternway.speech.audio import Audio
from sternway.speech.errors import SpeechError, require
from sternway.speech.progress import Report
from sternway.speech.spectrogram import RANGE_DECIBELS, RATE, spectrogram
from sternway.speech.transcript import POOR_CONFIDENCE, Transcript, Word

ROW_SECONDS = 8
MOST_ROWS = 12
ROW_PIXELS = 1500
# An upper estimate, which keeps labels apart without measuring each one.
LETTER_PIXELS = 9
TOP = RATE / 2000
# In kHz, above the spectrogram: a strip of bars, and two lanes of labels.
BAR_HEIGHT = 0.5
LANES = (TOP + 1.1, TOP + 2.2)
WORD, DOUBTFUL, UNSPELLED, GAP = "#0072b2", "#d55e00", "#cc79a7", "#999999"
KEY = {
    WORD: "word",
    DOUBTFUL: f"confidence under {POOR_CONFIDENCE}",
    UNSPELLED: "cannot be spelled",
    GAP: "not in the text",
}


def colour_of(word: Word) -> str:
    if not word.spelled:
        return UNSPELLED
    return DOUBTFUL if word.confidence < POOR_CONFIDENCE else WORD


def printable(text: str) -> str:
    """No font has control characters or stray bytes, and XML forbids them."""
    return "".join(filter(str.isprintable, text))


def draw_row(axes: Any, transcript: Transcript, start: float, end: float) -> None:
    words = [word for word in transcript.words if word.spoken and word.end > start and word.start < end]
    bars = [(word.start, word.end - word.start) for word in words]
    gaps = [(first, last - first) for first, last in transcript.gaps]
    axes.broken_barh(bars, (TOP, BAR_HEIGHT), facecolors=[colour_of(word) for word in words])
    axes.broken_barh(gaps, (TOP, BAR_HEIGHT), facecolors=GAP)
    # Closer than this, the lines would hide the spectrogram.
    if len(words) * 20 < ROW_PIXELS:
        edges = [time for word in words for time in (word.start, word.end)]
        axes.vlines(edges, 0, TOP, colors="white", linewidth=0.6, alpha=0.7)

    free_from = [start - (end - start) / 50] * len(LANES)
    for word in words:
        half = (len(word.text) + 1) * LETTER_PIXELS / ROW_PIXELS * (end - start) / 2
        if not start <= (word.start + word.end) / 2 < end:
            continue
        centre = min((word.start + word.end) / 2, end - half)
        lane = next((lane for lane, free in enumerate(free_from) if free <= centre - half), None)
        if lane is not None:
            free_from[lane] = centre + half
            style = {"ha": "center", "va": "center", "size": 10, "parse_math": False, "in_layout": False}
            axes.text(centre, LANES[lane], printable(word.text), color=colour_of(word), **style)

    axes.set(xlim=(start, end), ylim=(0, LANES[-1] + 0.7), yticks=range(0, int(TOP) + 1, 2), ylabel="kHz")
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines["left"].set_bounds(0, TOP)


def check_plot(audio: Audio, seconds: Sequence[float] | None) -> None:
    """Fails now if `draw` would fail later."""
    require("matplotlib", "--plot")
    if seconds and seconds[0] >= (end := round(audio.duration(), 3)):
        raise SpeechError(f"--plot-range starts at {seconds[0]:g} s, but {audio.name} lasts only {end:g} s")


def draw(
    transcript: Transcript, audio: Audio, seconds: Sequence[float] | None, kind: str, progress: Report
) -> bytes:
    """The contents of an image file of the given kind, such as png."""
    start, end = seconds or (0, math.inf)
    end = min(end, transcript.duration)
    rows = min(math.ceil((end - start) / ROW_SECONDS), MOST_ROWS)
    row_seconds = (end - start) / rows
    image = spectrogram(audio, start, end, rows * ROW_PIXELS, progress)
    column_seconds = (end - start) / image.shape[1]

    figure = require("matplotlib.figure", "--plot").Figure((16, 0.7 + 2.3 * rows), 100, layout="constrained")
    for row, axes in enumerate(figure.subplots(rows, squeeze=False)[:, 0]):
        first, last = row * image.shape[1] // rows, -(-(row + 1) * image.shape[1] // rows)
        extent = (start + first * column_seconds, start + last * column_seconds, 0, TOP)
        shades = {"cmap": "magma", "vmin": -RANGE_DECIBELS, "vmax": 0}
        axes.imshow(image[:, first:last], origin="lower", aspect="auto", extent=extent, **shades)
        draw_row(axes, transcript, start + row * row_seconds, start + (row + 1) * row_seconds)
    axes.set_xlabel("seconds")
    figure.suptitle(printable(Path(audio.name).name), x=0.03, ha="left", parse_math=False)
    patch = require("matplotlib.patches", "--plot").Patch
    key = [patch(color=colour, label=label) for colour, label in KEY.items()]
    figure.legend(handles=key, loc="upper right", ncols=len(key), frameon=False)

    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(content, format=kind)
    return content.getvalue()
