"""`transcribe` with a language model and hot words."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from recordings import EMISSIONS, LETTERS, write_speech
from tiny_models import LOWER_CASE, on_waveform, save, write_noise

TRANSCRIBE = ("transcribe", "audio.wav", *EMISSIONS)


def arpa(*words):
    unigrams = "".join(f"-1\t{word}\t0\n" for word in ("<s>", "</s>", *words))
    return (
        f"\\data\\\nngram 1={len(words) + 3}\nngram 2=1\n\n\\1-grams:\n-9\t<unk>\t0\n{unigrams}\n"
        f"\\2-grams:\n-0.5\t<s> {words[0]}\n\n\\end\\\n"
    )


@pytest.fixture
def doubtful_speech(sternway):
    """The model hears THE KAT, with C a close second to K."""
    write_speech("_THE|_KA_T_")
    logits = np.load("emissions.npy")
    logits[6, LETTERS.index("C")] = logits[6].max() - 1
    np.save("emissions.npy", logits)
    assert sternway(*TRANSCRIBE).out == "THE KAT\n"


@pytest.mark.usefixtures("doubtful_speech")
@pytest.mark.parametrize(
    ("flag", "content"),
    [
        ("--lm", arpa("the", "cat").encode()),
        ("--lm", gzip.compress(arpa("THE", "CAT").encode(), mtime=0)),
        ("--hotwords", "\r\nDog\r\n“Cát”\r\n".encode("utf-16")),
        ("--hotwords", b"the cat"),
    ],
    ids=["ARPA", "gzip", "words", "phrase"],
)
@pytest.mark.parametrize("beam", [(), ("--beam-width", 8)])
def test_the_likelier_word_wins(sternway, flag, content, beam):
    Path("file").write_bytes(content)
    result = sternway(*TRANSCRIBE, flag, "file", "-f", "json", *beam)
    assert (result.times(), result.err) == ([("THE", 0.1, 0.4), ("CAT", 0.6, 1)], "")
    tokens = result.json()["words"][1]["tokens"]
    assert [(token["token"], token["start"]) for token in tokens] == [("C", 0.6), ("A", 0.7), ("T", 0.9)]


@pytest.mark.usefixtures("doubtful_speech")
def test_files_that_cannot_be_used(sternway):
    Path("cut.arpa").write_text(arpa("the")[:60])
    Path("hot.txt").write_text("да", "utf-8")
    assert "cannot read absent: No such file" in sternway(*TRANSCRIBE, "--lm", "absent").refusal()
    assert "cut.arpa" in sternway(*TRANSCRIBE, "--lm", "cut.arpa").refusal()
    assert "no language_model folder" in sternway(*TRANSCRIBE, "--lm", ".").refusal()
    assert "one of the inputs" in sternway(*TRANSCRIBE, "--hotwords", "hot.txt", "-o", "hot.txt").refusal()
    assert "cannot spell are left out: 'да'" in sternway(*TRANSCRIBE, "--hotwords", "hot.txt").err


def test_unspaced_speech_stays_in_characters(sternway):
    write_speech("_你好_世界_", ["<pad>", "|", *"你好世界"])
    Path("hot.txt").write_text("世界", "utf-8")
    assert sternway(*TRANSCRIBE, "--hotwords", "hot.txt").out == "你好世界\n"
    assert len(sternway(*TRANSCRIBE, "--hotwords", "hot.txt", "-f", "json").times()) == 4


def test_characters_in_bytes_are_not_lost(sternway):
    said = ["▁caf", "<0xC3>", "<0xA9>"]
    write_speech(said, ["<pad>", *said])
    Path("hot.txt").write_text("caf")
    assert "as bytes" in sternway(*TRANSCRIBE, "--hotwords", "hot.txt").refusal()


def test_a_models_own_language_model(sternway):
    def hears_a_or_b(folder):
        network, *others = on_waveform(folder)
        with torch.no_grad():
            network.lm_head.weight.zero_()
            network.lm_head.bias.fill_(-20)[[LOWER_CASE.index("a"), LOWER_CASE.index("b")]] = torch.tensor(
                [0, -0.1]
            )
        return network, *others

    save(hears_a_or_b, Path("model"))
    write_noise(0.1, 8000)
    Path("model/language_model").mkdir()
    Path("model/language_model/words.arpa").write_text(arpa("b"))
    Path("model/language_model/unigrams.txt").write_text("b\n")
    weights = {"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10, "score_boundary": True}
    Path("model/language_model/attrs.json").write_text(json.dumps(weights))
    Path("other.arpa").write_text(arpa("ab"))

    def transcribe(*flags):
        return sternway("transcribe", "audio.wav", *flags).out.strip()

    assert transcribe("--model", "model", "--save-emissions", "saved.npy") == "b"
    assert transcribe("--model", "model", "--no-lm") == transcribe("--emissions", "saved.npy") == "a"
    assert transcribe("--model", "model", "--lm", "other.arpa") == "ab"
    assert transcribe("--emissions", "saved.npy", "--lm", "model") == "b"
