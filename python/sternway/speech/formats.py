"""The output formats, each a function from a transcript to its text."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sternway.speech import output
from sternway.speech.errors import SpeechError
from sternway.speech.inputs import FileName
from sternway.speech.subtitle_formats import as_ass, as_srt, as_vtt
from sternway.speech.transcript import Transcript, Word

Interval = tuple[float, float, str]


def as_text(transcript: Transcript) -> str:
    return transcript.text + "\n"


def as_json(transcript: Transcript) -> str:
    def one_per_line(rows: Sequence[object]) -> str:
        lines = ",\n".join(f"    {json.dumps(row, ensure_ascii=False)}" for row in rows)
        return f"[\n{lines}\n  ]" if rows else "[]"

    def fields(word: Word) -> dict[str, object]:
        tokens = [
            {"token": t.text, "start": t.start, "end": t.end, "confidence": t.confidence} for t in word.tokens
        ]
        timing = {"start": word.start, "end": word.end, "confidence": word.confidence}
        return {"word": word.text, **timing, "spelled": word.spelled, "spoken": word.spoken, "tokens": tokens}

    words = list(map(fields, transcript.words))
    gaps = [{"start": start, "end": end} for start, end in transcript.gaps]
    return (
        f'{{\n  "duration": {transcript.duration},\n'
        f'  "words": {one_per_line(words)},\n  "gaps": {one_per_line(gaps)}\n}}\n'
    )


def as_ctm(transcript: Transcript) -> str:
    # Fields end at white space, and a line that opens with ;; is a comment.
    recording = re.sub(r"\s|^;", "_", Path(transcript.source).stem)
    return "".join(
        f"{recording} 1 {word.start:.3f} {word.end - word.start:.3f} {word.text} {word.confidence:.3f}\n"
        for word in transcript.words
    )


def tiled(intervals: Sequence[Interval], duration: float) -> Iterator[Interval]:
    """Praat wants a tier's intervals to cover all of its time."""
    reached = 0.0
    for start, end, label in sorted(intervals):
        if reached < start:
            yield reached, start, ""
        yield start, end, label
        reached = end
    if reached < duration:
        yield reached, duration, ""


def as_textgrid(transcript: Transcript) -> str:
    spoken = [word for word in transcript.words if word.spoken]
    flags = [(word.start, word.end, "unspelled") for word in spoken if not word.spelled]
    tiers = {
        "words": [(word.start, word.end, word.text) for word in spoken],
        "flags": flags + [(start, end, "gap") for start, end in transcript.gaps],
    }
    # Praat has no intervals without length, and no two points at one time.
    silent = groupby((word for word in transcript.words if not word.spoken), lambda word: word.start)
    points = [(time, " ".join(word.text for word in words)) for time, words in silent]

    def string(text: str) -> str:
        return '"{}"'.format(text.replace('"', '""'))

    def extent(indent: int, start: float, end: float) -> list[str]:
        return [f"{' ' * indent}xmin = {start} ", f"{' ' * indent}xmax = {end} "]

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *extent(0, 0, transcript.duration)]
    lines += ["tiers? <exists> ", f"size = {len(tiers) + bool(points)} ", "item []: "]
    for tier, (name, labelled) in enumerate(tiers.items(), 1):
        intervals = list(tiled(labelled, transcript.duration))
        lines += [f"    item [{tier}]:", '        class = "IntervalTier" ', f'        name = "{name}" ']
        lines += [*extent(8, 0, transcript.duration), f"        intervals: size = {len(intervals)} "]
        for number, (start, end, label) in enumerate(intervals, 1):
            lines += [f"        intervals [{number}]:", *extent(12, start, end)]
            lines += [f"            text = {string(label)} "]
    if points:
        lines += [
            f"    item [{len(tiers) + 1}]:",
            '        class = "TextTier" ',
            '        name = "unspoken" ',
        ]
        lines += [*extent(8, 0, transcript.duration), f"        points: size = {len(points)} "]
        for number, (time, label) in enumerate(points, 1):
            lines += [f"        points [{number}]:", f"            number = {time} "]
            lines += [f"            mark = {string(label)} "]
    return "\n".join(lines) + "\n"


TIMED_FORMATS: dict[str, Callable[[Transcript], str]] = {
    "json": as_json,
    "ctm": as_ctm,
    "srt": as_srt,
    "vtt": as_vtt,
    "ass": as_ass,
    "textgrid": as_textgrid,
}
FORMATS = {"txt": as_text, **TIMED_FORMATS}


def render(transcript: Transcript, format: str) -> str:
    """The transcript as txt, json, ctm, srt, vtt, ass or textgrid."""
    if format.lower() not in FORMATS:
        raise SpeechError(f"'{format}' is not one of the formats {', '.join(FORMATS)}")
    return FORMATS[format.lower()](transcript)


def save(transcript: Transcript, file: FileName, format: str | None = None) -> None:
    """Writes UTF-8, by default in the format that the suffix names. A failure leaves the old file whole."""
    text = render(transcript, format or Path(file).suffix[1:])
    output.write({os.fspath(file): text.encode(errors="replace")})
