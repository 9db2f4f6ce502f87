"""sternway.pyctcdecode against pyctcdecode itself, and in transformers' pipeline."""

import gzip
import inspect
import json
import math
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import sternway as sw
from language_reference import spoken
from sternway import pyctcdecode as ours

SAMPLES = Path(__file__).parents[1] / "fuzz/models"
CATS = str(SAMPLES / "cats.arpa")
WORDS = ["a", "cat", "cab", "act"]
LABELS = ["", " ", "a", "b", "c", "t"]
DOUBTFUL = spoken("a cab act", LABELS, {4: ("t", 0.4)})


@pytest.fixture
def theirs():
    pytest.importorskip("kenlm")
    return pytest.importorskip("pyctcdecode")


def assert_same_beams(beams, expected):
    assert [(beam[0], beam[2]) for beam in beams] == [(beam[0], beam[2]) for beam in expected]
    # Both sum float32 scores.
    np.testing.assert_allclose([beam[3:] for beam in beams], [beam[3:] for beam in expected], atol=1e-5)


def test_arguments_and_defaults_are_the_same(theirs):
    def parameters(module, name):
        function = getattr(module, name, None) or getattr(module.BeamSearchDecoderCTC, name)
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    methods = ["decode", "decode_beams", "decode_batch", "decode_beams_batch", "reset_params"]
    for name in [
        "build_ctcdecoder",
        "LanguageModel",
        *methods,
        "save_to_dir",
        "load_from_dir",
        "load_from_hf_hub",
    ]:
        assert parameters(ours, name) == parameters(theirs, name)


@pytest.mark.parametrize(
    "labels",
    [
        ["<pad>", "<s>", "<unk>", "|", "A"],
        [" ", "|", "a"],
        ["_", " ", "a", "[UNK]"],
        ["<unk>", "▁a", "b", "▁", "_"],
        ["[PAD]", "[UNK]", "[CLS]", "play", "##ing", "▁"],
    ],
)
def test_labels_are_read_alike(theirs, labels):
    alphabet, expected = ours.Alphabet.build_alphabet(labels), theirs.Alphabet.build_alphabet(labels)
    assert (alphabet.labels, alphabet.is_bpe) == (expected.labels, expected.is_bpe)


@pytest.mark.parametrize("model", [None, CATS, str(SAMPLES / "trie.bin")])
@pytest.mark.parametrize("weights", [{}, {"alpha": 1.3, "beta": -0.5, "lm_score_boundary": False}])
@pytest.mark.parametrize("hotwords", [None, ["cab a"]])
def test_beams_of_known_words_are_the_same(theirs, model, weights, hotwords):
    decoders = [module.build_ctcdecoder(LABELS, model, WORDS, **weights) for module in (ours, theirs)]
    beams, expected = (each.decode_beams(DOUBTFUL, hotwords=hotwords, hotword_weight=2) for each in decoders)
    assert len(beams) == 2
    assert_same_beams(beams, expected)
    assert decoders[0].decode(DOUBTFUL, hotwords=hotwords, hotword_weight=2) == expected[0][0]


def test_subwords_are_the_same(theirs):
    labels = ["<unk>", "▁a", "▁ca", "▁c", "at", "b", "t"]
    probabilities = np.zeros((5, 8))
    probabilities[[0, 1, 2, 2, 3, 3, 4], [1, 7, 2, 7, 5, 6, 7]] = [1, 1, 0.999, 0.001, 0.6, 0.4, 1]
    beams, expected = (
        each.build_ctcdecoder(labels, CATS, WORDS).decode_beams(probabilities) for each in (ours, theirs)
    )
    assert_same_beams(beams, expected)


def test_a_state_carries_over_to_the_next_utterance(theirs):
    def second_beams(module):
        decoder = module.build_ctcdecoder(LABELS, CATS, WORDS)
        state = decoder.decode_beams(spoken("a", LABELS))[0][1]
        return decoder.decode_beams(spoken("cab", LABELS, {2: ("t", 0.4)}), lm_start_state=state)

    assert_same_beams(second_beams(ours), second_beams(theirs))


def test_weights_batches_and_kinds_of_input():
    decoder = ours.build_ctcdecoder(LABELS, CATS)
    forms = [DOUBTFUL, np.exp(DOUBTFUL), DOUBTFUL + 50, DOUBTFUL.tolist(), DOUBTFUL[:0]]
    assert decoder.decode_batch(None, forms) == ["a cat act"] * 4 + [""]
    decoder.reset_params(alpha=0.0)
    assert decoder.decode(DOUBTFUL) == pickle.loads(pickle.dumps(decoder)).decode(DOUBTFUL) == "a cab act"
    without_states = [(text, *rest) for text, _, *rest in decoder.decode_beams(DOUBTFUL)]
    assert decoder.decode_beams_batch(None, np.stack([DOUBTFUL] * 2)) == [without_states] * 2
    with pytest.raises(ValueError, match="5 classes, but there are 6 labels"):
        decoder.decode(DOUBTFUL[:, :5])
    with pytest.raises(ValueError, match="'a' twice"):
        ours.build_ctcdecoder(["a", "a"])


def test_a_pool_may_be_passed_or_used():
    decoder = ours.build_ctcdecoder(LABELS, CATS)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert decoder.decode_batch(pool, [DOUBTFUL]) == pool.map(decoder.decode, [DOUBTFUL]) == ["a cat act"]


@pytest.mark.parametrize("name", ["cats.arpa", "probing.bin", "cats.arpa.gz", None])
def test_each_loads_the_folder_of_the_other(theirs, tmp_path, name):
    model = name and str(SAMPLES / name)
    if name == "cats.arpa.gz":
        (model := tmp_path / name).write_bytes(gzip.compress(Path(CATS).read_bytes()))
    decoder = ours.build_ctcdecoder(LABELS, model, alpha=0.8, beta=1, lm_score_boundary=False)
    decoder.save_to_dir(tmp_path / "ours")
    loaded = theirs.BeamSearchDecoderCTC.load_from_dir(str(tmp_path / "ours"))
    assert_same_beams(loaded.decode_beams(DOUBTFUL), decoder.decode_beams(DOUBTFUL))

    (tmp_path / "theirs").mkdir()
    loaded.save_to_dir(str(tmp_path / "theirs"))
    again = ours.BeamSearchDecoderCTC.load_from_dir(tmp_path / "theirs")
    again.save_to_dir(tmp_path / "theirs")  # over the file that it has mapped
    assert again.decode_beams(DOUBTFUL) == decoder.decode_beams(DOUBTFUL)
    if name:
        assert sw.CtcDecoder.from_folder(tmp_path / "theirs").decode(DOUBTFUL)[0].score == pytest.approx(
            decoder.decode_beams(DOUBTFUL)[0][4]
        )


def test_folders_as_people_leave_them(tmp_path):
    ours.build_ctcdecoder(LABELS, CATS).save_to_dir(tmp_path)
    folder = tmp_path / "language_model"
    (folder / "README.md").touch()
    (folder / "attrs.json").write_text(json.dumps({"alpha": 1, "beta": 0}), "utf-8-sig")
    for unigrams, text in [("", "a cat act"), ("\ufeffcab\r\na\r\nact\r\n", "a cab act")]:
        (folder / "unigrams.txt").write_bytes(unigrams.encode())
        assert ours.BeamSearchDecoderCTC.load_from_dir(tmp_path).decode(DOUBTFUL) == text
    (tmp_path / "alphabet.json").unlink()
    decoder = sw.CtcDecoder.from_folder(tmp_path, [label.upper() for label in LABELS], alpha=1 / math.log(10))
    best = decoder.decode(spoken("a", LABELS))[0]
    assert (best.text, best.score) == ("A", pytest.approx(-0.25 - 1.5, abs=1e-5))

    (folder / "attrs.json").write_text("{")
    with pytest.raises(sw.ValueError, match=r"attrs\.json is not JSON"):
        sw.CtcDecoder.from_folder(tmp_path, LABELS)
    shutil.copy(SAMPLES / "trie.bin", folder)
    with pytest.raises(sw.ValueError, match=r"one \.arpa, \.bin or \.binary file, but has \['cats"):
        sw.CtcDecoder.from_folder(tmp_path, LABELS)


def test_it_is_a_decoder_for_the_speech_pipeline(torch, tmp_path):
    transformers = pytest.importorskip("transformers")
    labels = ["<pad>", "|", *LABELS[2:]]
    (tmp_path / "vocab.json").write_text(json.dumps({label: i for i, label in enumerate(labels)}))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "conv_dim": [4] * 7}
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(vocab_size=6, intermediate_size=4, **sizes)
    )
    model.lm_head.register_forward_hook(lambda *_: torch.from_numpy(DOUBTFUL)[None])
    pipeline = transformers.pipeline(
        "automatic-speech-recognition",
        model,
        tokenizer=transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")),
        feature_extractor=transformers.Wav2Vec2FeatureExtractor(),
        decoder=ours.build_ctcdecoder(labels, CATS),
        device="cpu",
    )
    audio = np.zeros(6000, np.float32)
    result = pipeline(audio, return_timestamps="word")
    assert result["text"] == "a cat act"
    assert result["chunks"][1] == {"text": "cat", "timestamp": pytest.approx((0.08, 0.18))}
    assert pipeline(audio, decoder_kwargs={"hotwords": ["cab"]})["text"] == "a cab act"
