"""Text as people save it, and words that a model cannot spell."""

import codecs

import pytest

from recordings import LETTERS

SAID = "__IT'S|A|NAIVE|CAFE|_IL_L|MADE|__"
TEXT = "“It\u2019s a naïve CAFÉ,\n\n ill-made…”\n"
TIMES = [
    ("“It\u2019s", 0.2, 0.6),
    ("a", 0.7, 0.8),
    ("naïve", 0.9, 1.4),
    ("CAFÉ,", 1.5, 1.9),
    ("ill-made…”", 2.1, 3.0),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "cp1252"),
    ],
)
def test_words_come_out_as_written(align, mark, encoding, newline):
    result = align(SAID, mark + TEXT.replace("\n", newline).encode(encoding))
    assert result.times() == TIMES
    assert result.err == ""
    assert all(word["spelled"] and word["confidence"] > 0.99 for word in result.json()["words"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(align, encoding):
    assert align("_CAFE_", "Café".encode(encoding)).times() == [("Café", 0.1, 0.5)]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("Café café ".encode() + "café".encode("cp1252"), ["Café", "café", "café"]),
        ("“CAFÉ” café cafe".encode("cp1252"), ["“CAFÉ”", "café", "cafe"]),
    ],
)
def test_stray_bytes_do_not_decide_the_encoding(align, data, words):
    assert [word for word, _, _ in align("_CAFE|CAFE|CAFE_", data).times()] == words


@pytest.mark.parametrize("mark", ["\u037a", "\ufc5e", "\ufe70"])
def test_a_mark_that_counts_as_a_letter_is_an_unspelled_word(align, mark):
    words = align("_CAFE|X|CAFE_", f"cafe {mark} cafe").json()["words"]
    assert [word["spelled"] for word in words] == [True, False, True]


def test_text_saved_from_a_terminal(align):
    assert align("_CAFE_", "\x1b[1;32mCafé\x1b[0m").times() == [("Café", 0.1, 0.5)]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("cafe\u0301", "CAFE"),
        ("Œuvre", "OEUVRE"),
        ("Łódź", "LODZ"),
        ("ﬁne", "FINE"),
        ("co\u00adop", "CO_OP"),
        ("'tis", "TIS"),
        ("\u2018boys\u2019", "BOYS"),
        ("U.S.A.", "U|S|A"),
        ("yes—no", "YES|NO"),
        ("_so_", "SO"),
    ],
)
def test_spelling(align, written, said):
    (word,) = align(f"_{said}_", written).json()["words"]
    assert word == {
        "word": written,
        "start": 0.1,
        "end": (len(said) + 1) / 10,
        "confidence": 1,
        "spelled": True,
    }


def test_an_accent_stays_if_the_model_has_it(align):
    # Only the second word is misheard, so its spelling cannot come from the model's own.
    tokens = [*LETTERS, "É"]
    words = align("_E|ÉX_", "e ét", tokens=tokens).json()["words"]
    assert [word["confidence"] for word in words] == [1, 0.5]


def test_marks_alone_are_no_words_but_stay_in_subtitles(align):
    text = "* * *\n— « Oui ! » dit — il"
    assert [word for word, _, _ in align("_OUI|DIT|IL_", text).times()] == ["Oui", "dit", "il"]
    assert "— « Oui ! » dit — il\n" in align("_OUI|DIT|IL_", text, "-f", "srt").out


@pytest.mark.parametrize("flags", [(), ("--no-gaps",)])
@pytest.mark.parametrize(
    ("said", "text", "times"),
    [
        ("_IN|__TEN|SIX|__WE_", "in 1006 we", [(0.1, 0.3), (0.6, 1.3), (1.6, 1.8)]),
        ("__TWO|MEN_", "2 men", [(0.2, 0.5), (0.6, 0.9)]),
        ("_ACT|TWO|___", "Act 2.", [(0.1, 0.4), (0.5, 0.8)]),
        ("_A|ONE|_TWO|_SIX|B_", "a 1 2 6 b", [(0.1, 0.2), (0.3, 0.6), (0.8, 1.1), (1.3, 1.6), (1.7, 1.8)]),
        ("_YOU|AND|ME_", "you & me", [(0.1, 0.4), (0.5, 0.8), (0.9, 1.1)]),
        ("_SAY|DA_", "say да", [(0.1, 0.4), (0.5, 0.7)]),
        ("__TEN__", "10", [(0.2, 0.5)]),
    ],
)
def test_an_unspelled_word_gets_the_time_of_its_speech(align, said, text, times, flags):
    result = align(said, text, *flags)
    assert [(start, end) for _, start, end in result.times()] == times
    flagged = [word["word"] for word in result.json()["words"] if not word["spelled"]]
    assert flagged == [word for word in text.split() if not (word.isascii() and word.isalpha())]
    assert result.json()["gaps"] == []
    assert result.err.endswith(f"estimates: {' '.join(flagged)}\n")
    assert align(said, text, "--quiet").err == ""


def test_numerals_that_nobody_says_still_get_times(align):
    times = align("_GO|_______ON_", "go 1 2 3 on").times()
    assert (times[0], times[-1]) == (("go", 0.1, 0.3), ("on", 1.1, 1.3))
    edges = [time for _, start, end in times for time in (start, end)]
    assert edges == sorted(edges)
    assert all(start < end for _, start, end in times)


def test_a_numeral_does_not_take_all_of_an_introduction(align):
    result = align("_THIS|IS|READ|FOR|YOU|________TWO|MEN_", "2 men")
    assert result.times() == [("2", 3.0, 3.3), ("men", 3.4, 3.7)]
    assert result.json()["gaps"] == [{"start": 0.1, "end": 2.1}]


@pytest.mark.parametrize(
    ("said", "text", "times"),
    [
        ("_GO|HE|WAS|BUSY|HE|RAN_", "Go. He ran.", [(0.1, 0.3), (1.6, 1.8), (1.9, 2.2)]),
        ("_GO|HE|WAS|BUSY|HE|RAN_", "Go he. Ran.", [(0.1, 0.3), (0.4, 0.6), (1.9, 2.2)]),
        ("_GO|HE|WAS|BUSY|HE|RAN_", "go\nhe ran", [(0.1, 0.3), (1.6, 1.8), (1.9, 2.2)]),
        ("_HE|WAS|BUSY|HE|RAN_", "he ran", [(1.3, 1.5), (1.6, 1.9)]),
        ("_SO|AM|I|WAS|BUSY|I_", "so am I", [(0.1, 0.3), (0.4, 0.6), (0.7, 0.8)]),
        ("_GO|HE|WAS|BUSY|RAN_", "Go. He ran.", [(0.1, 0.3), (0.4, 0.6), (1.6, 1.9)]),
    ],
)
def test_a_word_said_on_both_sides_of_a_gap_stays_with_its_sentence(align, said, text, times):
    assert [(start, end) for _, start, end in align(said, text).times()] == times


@pytest.mark.parametrize("flags", [(), ("--no-gaps",)])
def test_a_closing_space_does_not_stretch_the_last_word(align, flags):
    assert align("_GO|ON_|||_", "go on", *flags).times() == [("go", 0.1, 0.3), ("on", 0.4, 0.6)]
    assert align("GO|", "got", *flags).times() == [("got", 0, 0.3)]


@pytest.mark.parametrize("title", ["Mr.", "mis", "ter"])
def test_an_abbreviation_gets_all_of_its_word(align, title):
    result = align("_AND|MISTER|JOHN_", f"and {title} John")
    assert result.times() == [("and", 0.1, 0.4), (title, 0.5, 1.1), ("John", 1.2, 1.6)]
    assert result.json()["gaps"] == []


def test_the_longest_text_that_fits(align):
    assert align("AL_L|IN", "all in").times() == [("all", 0, 0.4), ("in", 0.5, 0.7)]
    assert "too long for the audio: it needs at least 8 frames" in align("AL_L|IN", "all ink").refusal()


def test_the_wrong_text_gets_a_warning(align):
    result = align("_SOMETHING|ELSE_", "quack buzz")
    assert result.status == 0
    assert "is this the right text" in result.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no words"),
        (codecs.BOM_UTF8 + b" \r\n...\r\n", "holds no words"),
        (b"PK\x03\x04\x14\0\0\0\xff", "not plain text"),
        (b"{\\rtf1\\ansi hello}", "not plain text"),
        (codecs.BOM_UTF16_LE + b"a\0b", "not plain text"),
    ],
)
def test_text_that_cannot_be_used(align, content, message):
    assert message in align(SAID, content).refusal()
