"""Subtitles and Whisper's JSON as the text."""

import json
import re
from pathlib import Path

import pytest
import srt
import webvtt

from recordings import EMISSIONS, write_speech

SAID = "_____HEL_LO|THERE|" + "_" * 22 + "YOU|AND|ME|" + "_" * 9 + "ROOM|SIX".replace("OO", "O_O") + "__"
SRT = """\
1
00:00:10,000 --> 00:00:12,000
{\\an8}<i>Hello</i>
<font color="#ff0000">there</font>

2
00:00:13,000 --> 00:00:14,000
[door slams]

3
00:00:15,000 --> 00:00:16,000
ANN: You and me, C:\\new

4
00:00:17,000 --> 00:00:18,000
Room
6

"""
VTT = """\
WEBVTT - a title

STYLE
::cue { color: red }

intro
00:10.000 --> 00:12.000 align:start line:0
<v Ann><i>Hello</i> <00:11.000><c>there</c><00:12.000>

NOTE nobody says this

3
00:15.000 --> 00:16.000
You and&nbsp;me

00:17.000 --> 00:18.000
Room
6
"""
ASS = """\
[Script Info]
Title: A title
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Top,Arial,33

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:15.00,0:00:16.00,Top,Ann,0,0,0,,You {\\i1}and{\\i0} me
Dialogue: 0,0:00:10.00,0:00:12.00,Top,,0,0,0,,{\\pos(1,2)}Hello\\Nthere
Comment: 0,0:00:13.00,0:00:14.00,Top,,0,0,0,,a note
Dialogue: 1,0:00:10.00,0:00:12.00,Top,,0,0,0,,{\\p1}m 0 0 l 9 9
Dialogue: 0,0:00:17.00,0:00:18.00,Top,,0,0,0,,Room 6
"""
SPOKEN = [(0.5, 1.7), (4.0, 5.0), (6.0, 7.0)]


@pytest.fixture
def retime(sternway):
    write_speech(SAID)

    def run(name, content, *flags, encoding="utf-8"):
        Path(name).write_bytes(content.encode(encoding))
        return sternway("align", "audio.wav", name, *EMISSIONS, *flags)

    return run


def times_of(cues):
    return [(cue.start.total_seconds(), cue.end.total_seconds()) for cue in cues]


@pytest.mark.parametrize(
    ("name", "newline", "encoding"),
    [("a.srt", "\n", "utf-8"), ("a.txt", "\r\n", "utf-8-sig"), ("a.SRT", "\r", "utf-16")],
)
def test_srt_keeps_its_cues(retime, name, newline, encoding):
    cues = list(srt.parse(retime(name, SRT.replace("\n", newline), "-f", "srt", encoding=encoding).out))
    assert [cue.content for cue in cues] == [cue.content for cue in srt.parse(SRT)]
    # The cue that nobody says began a third of the way through the pause, and stays up for a second.
    assert times_of(cues) == [SPOKEN[0], (2.467, 3.467), *SPOKEN[1:]]


def test_webvtt_keeps_all_but_its_times(retime):
    expected = VTT.replace("<00:11.000>", "<00:00:01.100>").replace("<00:12.000>", "<00:00:01.700>")
    for old, (start, end) in zip(
        ["10.000 --> 00:12", "15.000 --> 00:16", "17.000 --> 00:18"], SPOKEN, strict=True
    ):
        expected = expected.replace(f"00:{old}.000", f"00:00:{start:06.3f} --> 00:00:{end:06.3f}")
    result = retime("a.vtt", VTT, "-f", "vtt")
    assert (result.out, result.err) == (expected, "")


def test_ass_keeps_its_order_styles_and_tags(retime):
    result = retime("a.ass", ASS, "-f", "ass")
    events, before = ([line.split(",", 3) for line in text.splitlines()[-5:]] for text in (result.out, ASS))
    assert [(event[0], event[3]) for event in events] == [(event[0], event[3]) for event in before]
    times = [tuple(float(time[5:]) for time in event[1:3]) for event in events]
    assert times == [SPOKEN[1], SPOKEN[0], (2.47, 3.47), SPOKEN[0], SPOKEN[2]]
    assert "Style: Top,Arial,33," in result.out
    assert "Title: A title" in result.out


def test_another_format_keeps_the_cues_and_their_italics(retime):
    cues = list(srt.parse(retime("a.ass", ASS, "-f", "srt").out))
    assert [cue.content for cue in cues] == ["Hello\nthere", "You <i>and</i> me", "Room 6"]
    assert times_of(cues) == SPOKEN
    cues = list(srt.parse(retime("a.vtt", VTT, "-f", "srt").out))
    assert [cue.content for cue in cues] == ["<i>Hello</i> there", "You and\xa0me", "Room\n6"]
    cues = webvtt.from_string(retime("a.srt", SRT.replace("You and", "You & <"), "-f", "vtt").out)
    assert [cue.raw_text for cue in cues][::2] == ["<i>Hello</i>\nthere", "ANN: You &amp; &lt; me, C:\\new"]
    assert ",,{\\i1}Hello{\\i0}\\Nthere\n" in retime("a.srt", SRT, "-f", "ass").out


LINES = [" Hello there", " You and me", " Room 6"]
PARAGRAPHS = "".join(f'<p begin="{at}s" end="{at + 1}s">{line}</p>' for at, line in enumerate(LINES))
SEGMENTS = [{"start": 0, "end": 1, "text": line} for line in LINES]


def srt_of(*cues):
    return "".join(f"{at + 1}\n00:00:0{at},000 --> 00:00:0{at},900\n{cue}\n\n" for at, cue in enumerate(cues))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.vtt", VTT),
        ("a.ass", ASS),
        ("a.sbv", "".join(f"0:00:0{at}.000,0:00:0{at}.900\n{line}\n\n" for at, line in enumerate(LINES))),
        ("a.xml", f'<tt xmlns="http://www.w3.org/ns/ttml"><body><div>{PARAGRAPHS}</div></body></tt>'),
        ("a.dfxp", f'<tt xmlns="http://www.w3.org/2006/10/ttaf1"><body><div>{PARAGRAPHS}</div></body></tt>'),
        (
            "a.srt",
            srt_of("<v Ann Lee>Hello there</v>", '<span class="a">You and<br>me</span>', "<c.x>Room</c> 6"),
        ),
        ("a.srt", srt_of("<i >Hello there</i >", "<font red>You and me</font >", "Room 6")),
        ("a.srt", srt_of(*LINES).replace(",900\n", ",900 X1:5 X2:9")),
        (
            "a.smi",
            "<SAMI><BODY>"
            + "".join(f"<SYNC Start={at}000><P>{line}" for at, line in enumerate(LINES))
            + "</BODY></SAMI>",
        ),
        ("a.json", json.dumps({"text": "".join(LINES), "segments": SEGMENTS, "language": "en"})),
        ("a.txt", json.dumps(SEGMENTS, indent=2)),
        ("a.json", json.dumps({"transcription": SEGMENTS})),
        ("a.json", json.dumps({"text": "".join(LINES)})),
    ],
    ids=[
        "vtt",
        "ass",
        "sbv",
        "ttml",
        "dfxp",
        "tags",
        "loose tags",
        "one line",
        "sami",
        "whisper",
        "segments",
        "whisper.cpp",
        "text",
    ],
)
def test_only_the_words_are_aligned(retime, name, content):
    assert retime(name, content).json() == retime("plain.txt", "\n".join(LINES)).json()


def test_cues_without_numbers_keep_a_last_line_that_is_one(retime):
    texts = ["Hello there\n1984", "7", "You and me", "Room\n6"]
    content = "".join(f"0:00:0{at}.000,0:00:0{at}.900\n{text}\n\n" for at, text in enumerate(texts))
    assert [cue.content for cue in srt.parse(retime("a.sbv", content, "-f", "srt").out)] == texts


@pytest.mark.parametrize("name", ["a.srt", "a.txt"])
def test_text_before_the_first_cue_is_named(retime, name):
    result = retime(name, f"My film\n\n{srt_of(*LINES)}")
    assert result.json() == retime(name, srt_of(*LINES)).json()
    assert "left out: My film" in result.err


def test_rolling_captions_are_said_once(retime):
    first, second, third = LINES
    rolling = srt_of(first, first, f"{first}\n{second}", second, f"{second}\n{third}")
    result = retime("a.srt", re.sub(r"(\d),900", lambda end: f"{int(end[1]) + 1},000", rolling))
    assert [word for word in result.json()["words"] if word["spoken"]] == retime(
        "a.txt", "\n".join(LINES)
    ).json()["words"]
    assert result.err == ""


def test_a_line_that_is_said_twice_is_aligned_twice(align):
    text = "1\n00:00:00,000 --> 00:00:01,000\nGo on\n\n2\n00:00:01,000 --> 00:00:02,000\nGo on\n"
    assert [start for _, start, _ in align("_GO|ON|__GO|ON_", text).times()] == [0.1, 0.4, 0.9, 1.2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.srt", SRT.replace("00:00:14,000", "00:0x"), "line 7 of a.srt has times that cannot be read"),
        ("a.srt", SRT.replace(",000", ""), "line 2 of a.srt"),
        ("a.vtt", VTT.replace("00:15.000", "15.000"), "line 13 of a.vtt"),
        ("a.vtt", "WEBVTT\n", "holds no words"),
        ("a.ass", ASS.replace("0:00:15.00", "soon"), "not valid ASS"),
        ("a.json", '{"segments": [', "not valid JSON"),
        ("a.json", '{"segments": [{"text": 7}]}', "not Whisper's"),
        ("a.srt", srt_of("From 0:00:01.5 to 0:00:02.5"), "line 3 of a.srt has two times among its words"),
        ("a.xml", '<?xml version="1.0"?><transcript><text>Hello</text></transcript>', "is XML, but not TTML"),
    ],
    ids=range(9),
)
def test_damaged_subtitles(retime, name, content, message):
    assert message in retime(name, content).refusal()
