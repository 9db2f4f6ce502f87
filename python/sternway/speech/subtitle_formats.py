"""SubRip, WebVTT and ASS. Subtitles that were the text keep their cues and their markup."""

import copy
import html
import re

from sternway.speech.cues import make_cues
from sternway.speech.errors import require
from sternway.speech.retiming import retime
from sternway.speech.subtitles import STYLE_TAG, SUBSTATION, VTT_CUE, VTT_INNER_TIME, Subtitles
from sternway.speech.transcript import Transcript

# Start, end, and the text as `Subtitles.runs` gives it.
Marked = tuple[float, float, list[str]]


def clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"


def marked_cues(transcript: Transcript) -> list[Marked]:
    if (subtitles := transcript.subtitles) is None:
        return [(cue.start, cue.end, ["\n".join(cue.lines)]) for cue in make_cues(transcript)]
    cues = retime(transcript, subtitles)
    shown = [index for index in subtitles.order() if subtitles.plain_text(index).strip()]
    return [(cues[index].start, cues[index].end, subtitles.runs(index)) for index in shown]


def without_blank_lines(text: str) -> str:
    """A blank line would end the cue."""
    return "\n".join(line for line in text.split("\n") if line.strip())


def as_srt(transcript: Transcript) -> str:
    if (subtitles := transcript.subtitles) and subtitles.kind == "srt":
        timed = zip(retime(transcript, subtitles), subtitles.file, strict=True)
        cues = [(cue.start, cue.end, [event.text.replace("\\N", "\n")]) for cue, event in timed]
    else:
        # SRT has no escapes. An invisible joiner keeps an arrow from being read as a line of times.
        cues = [
            (start, end, [run.replace("-->", "--\N{WORD JOINER}>") for run in runs])
            for start, end, runs in marked_cues(transcript)
        ]
    return "".join(
        f"{number}\n{clock(start, ',')} --> {clock(end, ',')}\n{without_blank_lines(''.join(runs))}\n\n"
        for number, (start, end, runs) in enumerate(cues, 1)
    )


def retimed_vtt(transcript: Transcript, subtitles: Subtitles) -> str:
    """The source with other times, since pysubs2 would drop its settings, names, notes and styles."""
    timed = zip(retime(transcript, subtitles), subtitles.file, strict=True)

    def retimed(match: re.Match[str]) -> str:
        cue, event = next(timed)

        def scaled(inner: re.Match[str]) -> str:
            old = sum(float(part) * 60**power for power, part in enumerate(reversed(inner[1].split(":"))))
            share = min(max((1000 * old - event.start) / max(event.duration, 1), 0), 1)
            return f"<{clock(cue.start + share * (cue.end - cue.start), '.')}>"

        settings = re.sub(r"^.*?-->\s*\S+", "", match[1])
        lines = VTT_INNER_TIME.sub(scaled, match[2])
        return f"{clock(cue.start, '.')} --> {clock(cue.end, '.')}{settings}{lines}"

    source = VTT_CUE.sub(retimed, subtitles.source).strip()
    return f"{source}\n" if source.startswith("WEBVTT") else f"WEBVTT\n\n{source}\n"


def as_vtt(transcript: Transcript) -> str:
    if transcript.subtitles and transcript.subtitles.kind == "vtt":
        return retimed_vtt(transcript, transcript.subtitles)
    blocks = ["WEBVTT\n\n"]
    for start, end, runs in marked_cues(transcript):
        text = "".join(run if at % 2 else html.escape(run, quote=False) for at, run in enumerate(runs))
        blocks.append(f"{clock(start, '.')} --> {clock(end, '.')}\n{without_blank_lines(text)}\n\n")
    return "".join(blocks)


def ass_text(runs: list[str]) -> str:
    """An invisible joiner after a backslash, and a backslash before a brace, keep text from being markup."""
    return "".join(
        STYLE_TAG.sub(lambda tag: f"{{\\{tag[2]}{int(not tag[1])}}}", run)
        if at % 2
        else re.sub("[{}]", r"\\\g<0>", run.replace("\\", "\\\N{WORD JOINER}")).replace("\n", "\\N")
        for at, run in enumerate(runs)
    )


def as_ass(transcript: Transcript) -> str:
    pysubs2 = require("pysubs2", "writing ASS")
    if (subtitles := transcript.subtitles) and subtitles.kind in SUBSTATION:
        file = copy.deepcopy(subtitles.file)
        for event, cue in zip(file, retime(transcript, subtitles), strict=True):
            event.start, event.end = round(1000 * cue.start), round(1000 * cue.end)
    else:
        file = pysubs2.SSAFile()
        for start, end, runs in marked_cues(transcript):
            file.append(pysubs2.SSAEvent(round(1000 * start), round(1000 * end), ass_text(runs)))
    return str(file.to_string("ass", header_notice=""))
