"""--emissions and --vocabulary."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt

from recordings import EMISSIONS, LETTERS, logits_of, write_speech
from sternway.speech.emissions_file import infer_frame_rate

SAID = "__HEL_LO|_YOU__"
TIMES = [("Hello", 0.2, 0.8), ("you", 1.0, 1.3)]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


@pytest.fixture
def rerun(align, sternway):
    """Aligns again with the files that a test has changed."""
    assert align(SAID, "Hello you").times() == TIMES
    return lambda *flags: sternway("align", "audio.wav", "text.txt", *EMISSIONS, *flags)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.log(softmax(x)),
        softmax,
        lambda x: softmax(x) * (1 + 3e-7) / softmax(x).max(),
        lambda x: x[None],
        lambda x: x[:, None],
        lambda x: x.astype(np.float16),
        lambda x: np.asfortranarray(x.astype(">f8")),
        lambda x: np.where(np.arange(30) == 1, np.finfo(np.float64).min, x),
        lambda x: np.where(x > 1, softmax(x), 0) * 0.9,
    ],
    ids=[
        "log-probabilities",
        "probabilities",
        "rounded above 1",
        "batch first",
        "time first",
        "float16",
        "big-endian",
        "masked",
        "pruned",
    ],
)
@pytest.mark.filterwarnings("error")
def test_forms_of_emissions(rerun, change):
    expected = rerun().json()
    np.save("emissions.npy", change(logits_of(SAID)))
    assert rerun().json() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.T, "must be [frames, classes]"),
        (lambda x: x[:0], "shape [0, 30]"),
        (lambda x: np.stack([x, x]), "shape [2, 15, 30]"),
        (lambda x: x.argmax(axis=1), "int64"),
        (lambda x: x.astype(object), "not a whole .npy file"),
        (lambda x: x[:, :20], "30 tokens, but the emissions have 20 classes"),
        (lambda x: np.where(np.arange(15)[:, None] == 3, np.nan, x), "frame 3 of emissions.npy holds NaN"),
        (lambda x: np.where(np.arange(30) == LETTERS.index("Y"), -np.inf, x), "probability 0"),
    ],
)
def test_emissions_that_cannot_be_used(rerun, change, message):
    np.save("emissions.npy", change(logits_of(SAID)))
    assert message in rerun().refusal()


def test_a_frame_rate_whose_times_overflow(rerun, sternway):
    assert sternway("transcribe", *EMISSIONS, "-f", "srt", "--frame-rate", "0.0005").status == 0
    assert "too small" in sternway("transcribe", *EMISSIONS, "-f", "srt", "--frame-rate", "1e-320").refusal()


def test_padded_probabilities(rerun):
    expected = rerun("--frame-rate", "10").json()
    np.save("emissions.npy", np.pad(softmax(logits_of(SAID)), [(0, 2), (0, 0)]))
    assert rerun("--frame-rate", "10").json() == expected


def test_a_pruned_class_can_still_be_aligned(rerun):
    expected = [word["word"] for word in rerun().json()["words"]]
    np.save("emissions.npy", np.where(np.arange(30) == LETTERS.index("Y"), 0, softmax(logits_of(SAID))))
    assert [word["word"] for word in rerun().json()["words"]] == expected


@pytest.mark.parametrize("size", [0, 20, 500])
def test_truncated_emissions(rerun, size):
    Path("emissions.npy").write_bytes(Path("emissions.npy").read_bytes()[:size])
    assert "not a whole .npy file" in rerun().refusal()


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LETTERS),
        "\ufeff" + " \r\n".join(LETTERS) + "\r\n\r\n",
        "\n\n".join(LETTERS),
        "\n".join(LETTERS).lower(),
        "\n".join(LETTERS).replace("|", " "),
        "\n".join(LETTERS).replace("|", "<space>").replace("<pad>", "<blank>"),
        "\n".join(LETTERS).replace("<pad>", "-"),
        "\n".join(LETTERS).replace("<pad>", ""),
        "\n".join(LETTERS).replace("<pad>", "<s>").replace("<unk>", "<pad>"),
        "\n".join(LETTERS).replace("<pad>", "_").replace("<unk>", "<s>"),
        *("\n".join(LETTERS).replace("|", space) for space in ("<sp>", "[SPACE]", "_")),
        "".join(f"{token} {index}\n" for index, token in enumerate([*LETTERS, "#0", "#1"])),
        json.dumps({"labels": ["", "<s>", " ", *LETTERS[3:]], "is_bpe": False}),
        "\n".join(LETTERS[1:]),
        "".join(f"{token} {index}\n" for index, token in reversed(list(enumerate(LETTERS)))),
        json.dumps(LETTERS),
        json.dumps({token: str(float(index)) for index, token in enumerate(LETTERS)}),
        "".join(f"{token}\t{-index / 4:g}\n" for index, token in enumerate(LETTERS)),
        "".join(f"{token} {9000 // (index + 1)}\n" for index, token in enumerate(LETTERS)),
        "".join(f"{token} {index}\n" for index, token in enumerate(LETTERS) if index),
        json.dumps({"<mask>": LETTERS.index("H")} | {token: index for index, token in enumerate(LETTERS)}),
        json.dumps({"eng": {token: index for index, token in enumerate(LETTERS)}}),
        json.dumps({"version": "1.0", "model": {"vocab": [[token, -1.5] for token in LETTERS]}}),
    ],
)
def test_forms_of_vocabulary(rerun, content):
    expected = rerun().out
    Path("tokens.txt").write_bytes(content.encode())
    assert rerun("--vocabulary", "tokens.txt").out.lower() == expected.lower()


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_paddleocr_lists_neither_blank_nor_space(align, sternway, ending):
    tokens = ["<blank>", "|", *"HELOYU", " "]
    align(SAID.replace("|", " "), "Hello you", tokens=tokens)
    Path("keys.txt").write_text("\n".join(tokens[1:-1]) + ending)
    assert sternway("align", "audio.wav", "text.txt", *EMISSIONS, "--vocabulary", "keys.txt").times() == TIMES


def test_fairseq_lists_no_special_tokens(align, sternway):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *"|HELOYU"]
    align(SAID, "Hello you", tokens=tokens)
    Path("dict.txt").write_text("".join(f"{token} {900 - at}\n" for at, token in enumerate(tokens[4:])))
    assert sternway("align", "audio.wav", "text.txt", *EMISSIONS, "--vocabulary", "dict.txt").times() == TIMES


def test_a_vocabulary_for_each_language(rerun):
    by_class = {token: index for index, token in enumerate(LETTERS)}
    nested = {"eng": {"<pad>": 0}, "deu": by_class, "srp-script_latin": {}, "srp-script_cyrillic": {}}
    Path("vocab.json").write_text(json.dumps(nested))
    assert "is multilingual; give --language" in rerun().refusal()
    assert rerun("--language", "deu").times() == rerun("--language", "de-AT").times() == TIMES
    assert (
        "no language sr; it has srp-script_cyrillic, srp-script_latin" in rerun("--language", "sr").refusal()
    )


def test_vocabularies_in_old_encodings(sternway):
    tokens = ["<blank>", *"你好世界我们的是"]
    write_speech("_你好_世界_", tokens)
    Path("tokens.txt").write_text("\n".join(tokens), "gbk")
    assert sternway("transcribe", *EMISSIONS, "--vocabulary", "tokens.txt").out == "你好世界\n"

    # An alphabet is not like any language's text, so this one is in doubt.
    tokens = ["<pad>", "|", *map(chr, range(0x430, 0x443))]
    write_speech("_да_", tokens)
    Path("tokens.txt").write_text("\n".join(tokens), "cp1251")
    Path("utf8.txt").write_text("\n".join(tokens), "utf-8")
    assert "give --encoding" in sternway("transcribe", *EMISSIONS, "--vocabulary", "tokens.txt").refusal()
    for name in ("tokens.txt", "utf8.txt"):
        assert sternway("transcribe", *EMISSIONS, "--vocabulary", name, "--encoding", "cp1251").out == "да\n"


def test_a_last_blank_need_not_be_listed(rerun):
    np.save("emissions.npy", np.roll(logits_of(SAID), -1, axis=1))
    Path("tokens.txt").write_text("\n".join(LETTERS[1:]))
    assert rerun("--vocabulary", "tokens.txt").times() == TIMES
    assert rerun("--vocabulary", "tokens.txt", "--blank", "-1").times() == TIMES


def test_added_tokens_need_not_be_listed(rerun):
    np.save("emissions.npy", np.pad(logits_of(SAID), [(0, 0), (0, 2)]))
    assert rerun().times() == TIMES


def test_an_alphabet_whose_space_has_no_known_name(rerun):
    Path("tokens.txt").write_text("\n".join(LETTERS).replace("|", "<w>"))
    assert "no token of tokens.txt is known to stand between words" in rerun("--vocabulary", "tokens.txt").err


def test_a_blank_of_no_known_name(align):
    speech = {"tokens": [*LETTERS[1:9], "nil", *LETTERS[9:]], "blank": 8}
    assert "give its class with --blank" in align(SAID, "Hello you", **speech).refusal()
    assert align(SAID, "Hello you", "--blank", 8, **speech).times() == TIMES
    assert "--blank is 30" in align(SAID, "Hello you", "--blank", 30, **speech).refusal()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.json", "", "holds no tokens"),
        ("v.json", '{"a": 0,', "not valid JSON"),
        pytest.param("v.json", "[" * 100_000, "not valid JSON", id="nested"),
        ("v.json", '{"a": [0]}', "maps 'a' to [0]"),
        ("v.json", '{"a": 0, "b": 0}', "class 0 to both"),
        ("v.json", "7", "must map each token"),
        ("v.json", "{}", "has 0 tokens"),
        ("v.txt", "\n".join(["nil", "<s>", *LETTERS[2:]]), "give its class with --blank"),
        ("v.txt", "a b\nc d", "one token per line"),
        ("v.txt", "a 0\nb 2\nc 2", "repeats or leaves out"),
        ("v.txt", "\n".join(["<pad>", *LETTERS[2:]]), "has 29 tokens"),
        ("v.txt", "\n".join(["title", *LETTERS]), "has 31 tokens"),
    ],
)
def test_vocabularies_that_cannot_be_used(rerun, name, content, message):
    Path(name).write_text(content)
    assert message in rerun("--vocabulary", name).refusal()


@pytest.mark.parametrize(
    ("said", "others"),
    [
        (["▁the", "▁c", "af", "é", "▁is"], ["▁", "▁café"]),
        (["the", "c", "##af", "##é", "is"], ["café"]),
        (["Ġthe", "Ġc", "afÃ", "©", "Ġis"], ["Ġ", "ĠcafÃ©"]),
        (["▁THE", "▁CAF", "<0xC3>", "<0x89>", "▁IS"], ["▁"]),
    ],
    ids=["SentencePiece", "WordPiece", "byte-level", "byte fallback"],
)
def test_subwords_follow_the_models_own_spelling(align, sternway, said, others):
    tokens = [*others, *said, "<blank>"]
    result = align(["_", *said, "_"], "The Café is", tokens=tokens, blank=len(tokens) - 1)
    assert result.times() == [("The", 0.1, 0.2), ("Café", 0.2, 0.5), ("is", 0.5, 0.6)]
    assert [word["confidence"] for word in result.json()["words"]] == [1, 1, 1]
    assert sternway("transcribe", *EMISSIONS).out.lower() == "the café is\n"


def test_a_misheard_word_takes_the_fewest_subwords(align):
    tokens = ["<blank>", "▁", "▁ab", "▁a", "bcd", "c", "d", "x"]
    (word,) = align(["_", "▁a", "bcd", "x", "_"], "ABCD", tokens=tokens).json()["words"]
    assert (word["start"], word["end"], word["confidence"]) == (0.1, 0.3, 1)


def test_a_vocabulary_without_spaces(align):
    tokens = ["<blank>", *"你好世界"]
    assert align("_你好_世界_", "你好 世界。", tokens=tokens).times() == [
        ("你好", 0.1, 0.3),
        ("世界。", 0.4, 0.6),
    ]


@pytest.mark.parametrize(
    ("frames", "duration", "rate"),
    [
        (149, 2.99, 50),
        (179_999, 3600, 50),
        (38, 2.99, 12.5),
        (640, 10, None),
        (500, 9, None),
        (125, 9, None),
        (180_100, 3600, None),
        (179_880, 3600, 179_880 / 3600),
    ],
)
def test_the_frame_rate_follows_from_the_length(frames, duration, rate):
    assert infer_frame_rate(frames, duration) == rate


def test_audio_that_was_cut_does_not_rescale_the_times(align, sternway):
    align("_" * 98 + "GO", "go")
    # Half the length fits another usual step, so only the header tells.
    data = Path("audio.wav").read_bytes()
    Path("cut.wav").write_bytes(data[: len(data) // 2])
    soundfile.write("trimmed.wav", np.zeros(9000), 1000)
    for name in ("cut.wav", "trimmed.wav"):
        assert "cut short" in sternway("align", name, "text.txt", *EMISSIONS).refusal()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emissions_are_held_once(align, sternway, dtype):
    tokens = [*LETTERS, *(f"<{index}>" for index in range(2000))]
    align("_GO|X|ON" + "_" * 2000, "go & on", tokens=tokens)
    logits = np.load("emissions.npy")
    np.save("emissions.npy", logits.astype(dtype))
    tracemalloc.start()
    try:
        assert sternway("align", "audio.wav", "text.txt", *EMISSIONS).status == 0
        assert tracemalloc.get_traced_memory()[1] < 1.25 * logits.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("delimiter", [[], ["|"]])
def test_unspaced_speech_is_cut_into_subtitles(sternway, delimiter):
    said = "我们今天去公园散步" * 12
    write_speech("__".join(said), ["<pad>", *delimiter, *dict.fromkeys(said)])
    assert sternway("transcribe", *EMISSIONS).out == f"{said}\n"
    timed = sternway("transcribe", "audio.wav", *EMISSIONS, "-f", "json").times()
    assert [word for word, _, _ in timed] == list(said)
    Path("text.txt").write_text(said, "utf-8")
    for command in (["transcribe", "audio.wav"], ["align", "audio.wav", "text.txt"]):
        cues = list(srt.parse(sternway(*command, *EMISSIONS, "-f", "srt").out))
        assert "".join(cue.content for cue in cues).replace("\n", "") == said
        assert max((cue.end - cue.start).total_seconds() for cue in cues) <= 7


def test_a_given_frame_rate(rerun):
    assert rerun("--frame-rate", 20).times() == [("Hello", 0.1, 0.4), ("you", 0.5, 0.65)]
    assert "cover only 0.0 s of 1.5 s" in rerun("--frame-rate", 500).err
    assert "do not fit the 1.500 s" in rerun("--frame-rate", 5).refusal()


def test_no_word_ends_after_the_audio(align, sternway):
    align("_________GO", "go")
    soundfile.write("audio.wav", np.zeros(1050), 1000)
    assert sternway("align", "audio.wav", "text.txt", *EMISSIONS).times() == [("go", 0.9, 1.05)]


@pytest.mark.parametrize("flags", [(), ("--beam-width", 4)])
def test_transcribe(sternway, flags):
    write_speech([*SAID, "<unk>"])
    assert sternway("transcribe", *EMISSIONS, *flags).out == "HELLO YOU\n"
    timed = sternway("transcribe", "audio.wav", *EMISSIONS, "-f", "json", *flags)
    assert timed.times() == [("HELLO", 0.2, 0.8), ("YOU", 1.0, 1.3)]
    write_speech("____")
    assert sternway("transcribe", *EMISSIONS, *flags).out == "\n"


def test_a_beam_adds_up_paths(sternway):
    # The likeliest path is two blanks, at 0.36, but the three that spell A have 0.64 together.
    np.save("emissions.npy", np.log([[0.6, 0.4]] * 2))
    Path("vocab.json").write_text('{"<pad>": 0, "A": 1}')
    assert sternway("transcribe", *EMISSIONS).out == "\n"
    assert sternway("transcribe", *EMISSIONS, "--beam-width", 2).out == "A\n"
