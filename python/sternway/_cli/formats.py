"""The output formats, each a function from a transcript to its text."""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sternway._cli.cues import make_cues
from sternway._cli.transcript import Transcript

Interval = tuple[float, float, str]


def as_text(transcript: Transcript) -> str:
    return " ".join(word.text for word in transcript.words) + "\n"


def as_json(transcript: Transcript) -> str:
    def one_per_line(rows: Sequence[object]) -> str:
        lines = ",\n".join(f"    {json.dumps(row, ensure_ascii=False)}" for row in rows)
        return f"[\n{lines}\n  ]" if rows else "[]"

    words = [
        {"word": w.text, "start": w.start, "end": w.end, "confidence": w.confidence, "spelled": w.spelled}
        for w in transcript.words
    ]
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


def clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"


def as_srt(transcript: Transcript) -> str:
    blocks = []
    for number, cue in enumerate(make_cues(transcript), 1):
        # SRT has no escapes. An invisible joiner keeps an arrow from being read as a line of times.
        text = "\n".join(cue.lines).replace("-->", "--\N{WORD JOINER}>")
        blocks.append(f"{number}\n{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(transcript: Transcript) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in make_cues(transcript):
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{clock(cue.start, '.')} --> {clock(cue.end, '.')}\n{text}\n\n")
    return "".join(blocks)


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
    flags = [(word.start, word.end, "unspelled") for word in transcript.words if not word.spelled]
    tiers = {
        "words": [(word.start, word.end, word.text) for word in transcript.words],
        "flags": flags + [(start, end, "gap") for start, end in transcript.gaps],
    }

    def extent(indent: int, start: float, end: float) -> list[str]:
        return [f"{' ' * indent}xmin = {start} ", f"{' ' * indent}xmax = {end} "]

    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *extent(0, 0, transcript.duration)]
    lines += ["tiers? <exists> ", f"size = {len(tiers)} ", "item []: "]
    for tier, (name, labelled) in enumerate(tiers.items(), 1):
        intervals = list(tiled(labelled, transcript.duration))
        lines += [f"    item [{tier}]:", '        class = "IntervalTier" ', f'        name = "{name}" ']
        lines += [*extent(8, 0, transcript.duration), f"        intervals: size = {len(intervals)} "]
        for number, (start, end, label) in enumerate(intervals, 1):
            quoted = label.replace('"', '""')
            lines += [f"        intervals [{number}]:", *extent(12, start, end)]
            lines += [f'            text = "{quoted}" ']
    return "\n".join(lines) + "\n"


TIMED_FORMATS: dict[str, Callable[[Transcript], str]] = {
    "json": as_json,
    "ctm": as_ctm,
    "srt": as_srt,
    "vtt": as_vtt,
    "textgrid": as_textgrid,
}
FORMATS = {"txt": as_text, **TIMED_FORMATS}
