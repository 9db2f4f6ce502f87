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
    ],
)
def test_words_come_out_as_written(align, mark, encoding, newline):
    result = align(SAID, mark + TEXT.replace("\n", newline).encode(encoding))
    assert result.times() == TIMES
    assert result.err == ""
    assert all(word["spelled"] and word["confidence"] > 0.99 for word in result.json()["words"])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(align, encoding):
    assert align(SAID, TEXT.encode(encoding)).times() == TIMES


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет мир", "cp1251"),
        ("Привет мир", "koi8-r"),
        ("你好 世界", "gbk"),
        ("こんにちは 世界", "cp932"),
        ("Dzień dobry, jak się masz?", "cp1250"),
        ("¿Dónde está el niño?", "cp1252"),
    ],
)
def test_old_encodings_are_detected(align, text, encoding):
    result = align("_ONE|TWO|THREE|FOUR|FIVE|SIX|SEVEN_", text.encode(encoding))
    assert [word for word, _, _ in result.times()] == text.split()
    assert "encoding" not in result.err


def test_an_encoding_that_is_in_doubt_is_named(align):
    result = align(SAID, TEXT.encode("cp1252"))
    assert result.times() == TIMES
    assert "read as Windows-1252, but may be in" in result.err
    for encoding in ("cp1252", "mac-roman"):
        result = align(SAID, TEXT.encode(encoding), "--encoding", encoding)
        assert (result.times(), result.err) == (TIMES, "")
    assert "see line 1" in align(SAID, TEXT.encode("cp1252"), "--encoding", "utf-8").refusal()
    assert "line 4 is not" in align(SAID, TEXT.encode() + "café ok".encode("cp1252")).refusal()


@pytest.mark.parametrize("mark", ["\u037a", "\ufc5e", "\ufe70", "\u3164", "¹", "①", "™", "===", "\u0640"])
def test_typography_alone_is_no_word(align, mark):
    assert align("_CAFE|CAFE_", f"cafe {mark} cafe").times() == [("cafe", 0.1, 0.5), ("cafe", 0.6, 1)]


def test_text_saved_from_a_terminal(align):
    assert align("_CAFE_", "\x1b[1;32mCafé\x1b[0m").times() == [("Café", 0.1, 0.5)]
    assert align("_CAFE_", "\x1b[1;32mCafe\x1b[0m").times() == [("Cafe", 0.1, 0.5)]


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
        ("note¹²", "NOTE"),
        ("noteᵃ", "NOTE"),
        ("Acme™", "ACME"),
        ("Hawai\u02bbi", "HAWAI_I"),
        ("<i>so</i>", "SO"),
        ("<c.yellow>so</c></v>", "SO"),
        ("so<br>on", "SO|ON"),
        ("==so==", "SO"),
        ("it&#39;s&nbsp;so", "IT'S|SO"),
        ("[T]he", "THE"),
        ("\U0001d412\U0001d428", "SO"),
        ("\u1d0d\u1d07", "ME"),
        ("so\ufe0f\u200b", "SO"),
    ],
)
def test_spelling(align, written, said):
    result = align(f"_{said}_", written)
    assert result.times() == [(written, 0.1, (len(said) + 1) / 10)]
    assert [(word["confidence"], word["spelled"]) for word in result.json()["words"]] == [(1, True)]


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
    # The library of numerals does not know Yoruba.
    result = align(said, text, *flags, "--language", "yo")
    assert [(start, end) for _, start, end in result.times()] == times
    flagged = [word["word"] for word in result.json()["words"] if not word["spelled"]]
    assert flagged == [word for word in text.split() if not (word.isascii() and word.isalpha())]
    assert result.json()["gaps"] == []
    assert result.err.endswith(f"estimates: {' '.join(flagged)}\n")
    assert align(said, text, "--quiet").err == ""


@pytest.mark.parametrize(
    ("written", "said", "language"),
    [
        ("1811,", "EIGHTE_EN|ELEVEN", "en"),
        ("1811", "ONE|THOUSAND|EIGHT|HUNDRED|AND|ELEVEN", "en"),
        ("1,200", "ONE|THOUSAND|TWO|HUNDRED", "en"),
        ("100", "A|HUNDRED", "en"),
        ("21st", "TWENTY|FIRST", "en"),
        ("3.14", "THRE_E|POINT|ONE|FOUR", "en"),
        ("007", "OH|OH|SEVEN", "en"),
        ("$5", "FIVE|DOL_LARS", "en"),
        ("$5.50", "FIVE|DOL_LARS|AND|FIFTY|CENTS", "en"),
        ("$5.50", "FIVE|FIFTY", "en"),
        ("£1.00", "ONE|POUND", "en"),
        ("$0.05,", "FIVE|CENTS", "en"),
        ("$2M", "TWO|MIL_LION|DOL_LARS", "en"),
        ("\u22125°C", "MINUS|FIVE|DEGRE_ES", "en"),
        ("3-1", "THRE_E|TO|ONE", "en"),
        ("50%", "FIFTY|PERCENT", "en"),
        ("1990s", "NINETE_EN|NINETIES", "en"),
        ("10:30", "TEN|THIRTY", "en"),
        ("B12", "B|TWELVE", "en"),
        ("\u0664", "FOUR", "en"),
        ("21", "EINUNDZWANZIG", "deu"),
        ("2,5", "ZWEI|KOM_MA|FUNF", "de"),
        ("80", "QUATRE|VINGTS", "fr-CA"),
    ],
)
def test_numbers_are_aligned_as_they_are_said(align, written, said, language):
    # Speech that the text lacks follows the number, and a wildcard would take it.
    result = align(f"_GO|{said}|UM|WHAT|ON_", f"go {written} on", "--language", language)
    number = result.json()["words"][1]
    assert result.times()[1] == (written, 0.4, (4 + len(said)) / 10)
    assert (number["spelled"], number["confidence"], result.err) == (True, 1, "")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("$2 million", ["TWO", "MIL_LION|DOL_LARS"]),
        ("$2 million", ["TWO", "MIL_LION"]),
        ("5 %", ["FIVE", "PERCENT"]),
    ],
)
def test_an_amount_of_two_words(align, text, said):
    result = align(f"_GO|{'|'.join(said)}|ON_", f"go {text} on")
    assert [round(10 * (end - start)) for _, start, end in result.times()[1:3]] == list(map(len, said))
    assert (result.json()["gaps"], result.err) == ([], "")


def test_a_numeral_does_not_take_all_of_an_introduction(align):
    result = align("_THIS|IS|READ|FOR|YOU|________TWO|MEN_", "2 men", "--language", "yo")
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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a" * 10_000_000, "too long for the audio"),
        ("go " * 999, "too long for the audio"),
        ("go" + "!" * 10**6, "10000 letters"),
        ("a " * (9 << 20), "16 MiB"),
    ],
    ids=["word", "words", "marks", "file"],
)
def test_a_text_that_is_far_too_long_needs_no_model(align, sternway, text, message):
    align("_GO_", text)
    refusal = sternway("align", "audio.wav", "text.txt", "--model", "./absent").refusal()
    assert message in refusal
    assert len(refusal) < 200


def test_many_lone_marks(align):
    assert align("_GO|ON_", "go " + "- " * 100_000 + "on").times() == [("go", 0.1, 0.3), ("on", 0.4, 0.6)]


def test_warnings_quote_short_and_printable(align):
    result = align("_GO|SOME|WORD_", "go я\x1b]0;\u202e" + "я" * 200)
    assert "я\\x1b]0;\\u202eя" in result.err
    assert len(result.err) < 150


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
