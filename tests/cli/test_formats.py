"""Every format is read back by a parser that is not ours."""

import html
import json
from itertools import pairwise
from pathlib import Path

import pytest
import srt
import webvtt
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid

from sternway.speech.cues import make_cues
from sternway.speech.formats import as_ctm, as_srt, as_vtt
from sternway.speech.transcript import Transcript, Word
from sternway.speech.words import split_words

SAID = "_HE|SAID|R|AND|D|IS|NOT|ALL|THAT|SO_"
TEXT = '"Hé said" R&D <is> --> so\\'
TIMES = [('"Hé', 0.1, 0.3), ('said"', 0.4, 0.8), ("R&D", 0.9, 1.6), ("<is>", 1.7, 1.9), ("so\\", 3.3, 3.5)]


def spoken(text, seconds=0.3, start=0.0):
    """A transcript of words that follow each other with no pause."""
    words = [
        Word(word, round(start + at * seconds, 3), round(start + (at + 1) * seconds, 3), 1.0)
        for at, word in enumerate(split_words(text))
    ]
    return Transcript("my talk.wav", words[-1].end, words)


def test_json(align):
    assert align(SAID, TEXT, "-o", "out.json").out == ""
    written = json.loads(Path("out.json").read_bytes())
    tokens = [word.pop("tokens") for word in written["words"]]
    assert tokens[0] == [
        {"token": "H", "start": 0.1, "end": 0.2, "confidence": 1},
        {"token": "E", "start": 0.2, "end": 0.3, "confidence": 1},
    ]
    assert ["".join(token["token"] for token in each) for each in tokens] == ["HE", "SAID", "", "IS", "SO"]
    assert all(word.pop("spoken") for word in written["words"])
    assert written == {
        "duration": 3.6,
        "words": [
            {"word": word, "start": start, "end": end, "confidence": word != "R&D", "spelled": word != "R&D"}
            for word, start, end in TIMES
        ],
        "gaps": [{"start": 2.0, "end": 3.2}],
    }


def test_ctm(align):
    assert align(SAID, TEXT, "--format", "ctm").out.splitlines()[1:3] == [
        'audio 1 0.400 0.400 said" 1.000',
        "audio 1 0.900 0.700 R&D 0.000",
    ]
    assert as_ctm(spoken("a")) == "my_talk 1 0.000 0.300 a 1.000\n"


def test_srt(align):
    align(SAID, TEXT, "-o", "out.SRT")
    cues = list(srt.parse(Path("out.SRT").read_text("utf-8")))
    assert [cue.index for cue in cues] == list(range(1, len(cues) + 1))
    assert (cues[0].start.total_seconds(), cues[-1].end.total_seconds()) == (0.1, 3.5)
    shown = " ".join(cue.content for cue in cues)
    assert "-->" not in shown
    assert shown.replace("\N{WORD JOINER}", "") == TEXT


def test_webvtt(align):
    align(SAID, TEXT, "-o", "out.vtt")
    cues = webvtt.read("out.vtt")
    assert (cues[0].start, cues[-1].end) == ("00:00:00.100", "00:00:03.500")
    # The parser drops whatever looks like a tag, and leaves entities to the player.
    assert html.unescape(" ".join(cue.text for cue in cues)) == TEXT


def test_subtitles_past_an_hour():
    transcript = spoken("late", seconds=2, start=3599.999)
    (cue,) = srt.parse(as_srt(transcript))
    assert (cue.start.total_seconds(), cue.end.total_seconds()) == (3599.999, 3601.999)
    assert webvtt.from_string(as_vtt(transcript))[0].end == "01:00:01.999"


def test_textgrid(align):
    align(SAID, TEXT, "-o", "out.TextGrid")
    grid = textgrid.openTextgrid("out.TextGrid", includeEmptyIntervals=True, reportingMode="error")
    words, flags = (grid.getTier(name).entries for name in ("words", "flags"))
    assert [(label, start, end) for start, end, label in words if label] == TIMES
    assert [tuple(flag) for flag in flags if flag.label] == [(0.9, 1.6, "unspelled"), (2.0, 3.2, "gap")]
    for tier in (words, flags):
        assert [0, *(interval.end for interval in tier)] == [*(interval.start for interval in tier), 3.6]


def test_unspoken_words_are_points_in_a_textgrid(align):
    align("_GO|ON_", "DR X: go on [sighs]", "-o", "out.TextGrid")
    grid = textgrid.openTextgrid("out.TextGrid", includeEmptyIntervals=False, reportingMode="error")
    assert [entry.label for entry in grid.getTier("words").entries] == ["go", "on"]
    assert [tuple(point) for point in grid.getTier("unspoken").entries] == [
        (0.1, "DR X:"),
        (0.6, "[sighs]"),
    ]


def test_ass_keeps_text_from_being_markup(align):
    line = align("_GO|NOW_", "{go}\\Now", "-f", "ass").out.splitlines()[-1]
    assert line == "Dialogue: 0,0:00:00.10,0:00:00.80,Default,,0,0,0,,\\{go\\}\\\N{WORD JOINER}Now"


def test_the_flag_wins_over_the_suffix(align):
    assert "give --format" in align(SAID, TEXT, "-o", "out.lab").refusal()
    align(SAID, TEXT, "-o", "out.json", "-f", "VTT")
    assert Path("out.json").read_text("utf-8").startswith("WEBVTT\n")


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            "Mr. Dashwood was not an ill-disposed young man. He might even have been made amiable himself.",
            [
                ["Mr. Dashwood was not an", "ill-disposed young man."],
                ["He might even have been", "made amiable himself."],
            ],
        ),
        (
            "Had he married a more amiable woman, he might have been made",
            [["Had he married a more amiable woman,", "he might have been made"]],
        ),
        ("Chapter one\n\nThe family", [["Chapter one"], ["The family"]]),
    ],
)
def test_cues_follow_the_text(text, lines):
    assert [cue.lines for cue in make_cues(spoken(text))] == lines


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 50), st.integers(0, 20), st.integers(1, 30)), min_size=1, max_size=30)
)
def test_cues_keep_their_limits(shapes):
    words, tenths = [], 0
    for letters, pause, length in shapes:
        words.append(
            Word(*split_words("x" * letters), (tenths + pause) / 10, (tenths + pause + length) / 10, 1)
        )
        tenths += pause + length
    cues = make_cues(Transcript("", tenths / 10, words))
    assert [text for cue in cues for line in cue.lines for text in line.split()] == [w.text for w in words]
    assert all(cue.end <= following.start for cue, following in pairwise(cues))
    for cue in cues:
        inside = [word for word in words if cue.start <= word.start and word.end <= cue.end]
        assert " ".join(word.text for word in inside) == " ".join(cue.lines)
        assert len(cue.lines) <= 2
        assert len(inside) == 1 or (max(map(len, cue.lines)) <= 42 and cue.end - cue.start <= 7)
        assert all(following.start - word.end < 1.5 for word, following in pairwise(inside))
