"""Windows, and tiny random models of other kinds than the default."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import soundfile
import tokenizers
import torch
import transformers

from sternway.speech.chunking import Stride, run_in_windows
from sternway.speech.model import Model
from tiny_models import SIZES, on_filterbanks, on_waveform, save, with_adapter, with_subwords, write_noise


@pytest.mark.parametrize(("rate", "stride", "field"), [(400, 8, 10), (441, 13, 40)])
@pytest.mark.parametrize("seconds", [1, 20, 20.01, 36, 3600])
def test_windows_give_every_frame_once(rate, stride, field, seconds):
    """Each sample holds its own position, and so does each frame of this model."""
    samples = np.arange(round(seconds * rate), dtype=np.float32)

    def forward(window):
        assert len(window) <= 20 * rate
        starts = window[: len(window) - field + 1 : stride]
        return np.stack([np.sin(starts), starts], axis=1)

    blocks = np.array_split(samples, len(samples) // 999 + 1)
    joined = np.concatenate(list(run_in_windows(forward, blocks, rate, Stride(stride), 0)))
    np.testing.assert_array_equal(joined[:, 1], samples[: len(samples) - field + 1 : stride])


def test_windows_that_disagree_by_a_frame_lose_and_double_no_token():
    # Tokens are 3 frames apart, but for one pause. Every other window hears them all 2 frames late.
    samples = (np.arange(3000) % 3 == 0).astype(np.float32)
    samples[1830:1850] = samples[-5:] = 0
    delays = iter([0, 2])

    def forward(window):
        heard = np.roll(window, next(delays))
        return np.stack([-9 * heard, -9 * (1 - heard)], axis=1)

    joined = np.concatenate(list(run_in_windows(forward, [samples], 100, Stride(1), 0)))
    late = np.concatenate([samples[:1840], np.roll(samples, 2)[1840:]])
    np.testing.assert_array_equal(joined.argmax(axis=1), late)


@pytest.mark.parametrize(
    ("make", "frame_rate", "is_local"),
    [
        (on_waveform, 8000 / 210, True),
        (with_adapter, 8000 / 420, True),
        (on_filterbanks, 50, False),
        (with_subwords, 12.5, False),
    ],
)
def test_other_models(sternway, make, frame_rate, is_local):
    network, extractor, tokenizer = save(make, Path("model"))
    samples = write_noise(55 if is_local else 21, extractor.sampling_rate)
    inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    with torch.inference_mode():
        whole = network.eval()(**inputs).logits[0].log_softmax(-1).numpy()

    emissions = Model("model").listen("audio.wav")
    assert emissions.frame_rate == frame_rate
    assert emissions.log_probs.shape == whole.shape
    assert emissions.vocabulary.blank == tokenizer.pad_token_id
    if is_local:
        # Rounding in float32. Neighbouring frames differ by about 0.1.
        np.testing.assert_allclose(emissions.log_probs, whole, atol=1e-5)

    expected = tokenizer.decode(emissions.log_probs.argmax(axis=1).tolist())
    for special in ("[UNK]", "<unk>", "<s>", "</s>"):
        expected = expected.replace(special, "")
    assert sternway("transcribe", "audio.wav", "--model", "model").out.split() == expected.split() != []

    write_noise(2, 44100)
    Path("text.txt").write_text("The CAT, &")
    words = sternway(
        "align", "audio.wav", "text.txt", "--model", "model", "--raw-times", "--no-skips"
    ).json()["words"]
    assert [word["spelled"] for word in words] == [True, True, False]
    # Times are rounded to half a millisecond.
    frames = np.array([word["start"] for word in words]) * frame_rate
    np.testing.assert_allclose(frames, frames.round(), atol=0.00051 * frame_rate)


def test_a_blank_that_is_not_the_padding(sternway):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", " ", *string.ascii_lowercase]
    core = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 3))
    encoder = SIZES | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.OmniASRCTCConfig(audio_config=encoder, vocab_size=len(pieces))
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=core, unk_token="<unk>", pad_token="<pad>")
    parts = transformers.OmniASRForCTC(config), transformers.OmniASRFeatureExtractor(), tokenizer
    save(lambda _: parts, Path("model"))
    write_noise(1, 16000)
    emissions = Model("model").listen("audio.wav")
    assert (config.pad_token_id, emissions.vocabulary.blank, emissions.frame_rate) == (1, 0, 50)


def test_a_multilingual_model(sternway):
    """Each language's adapter always hears its last letter."""
    Path("model").mkdir()
    alphabets = {"eng": "abc", "deu": "abcdß"}
    vocabularies = {
        code: {token: index for index, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])}
        for code, letters in alphabets.items()
    }
    for code in ("deu", "eng"):
        network, extractor, _ = on_waveform(
            Path("model"), num_hidden_layers=1, adapter_attn_dim=4, do_stable_layer_norm=True
        )
        network.config.vocab_size, network.config.pad_token_id = len(vocabularies[code]), 0
        network = type(network)(network.config)
        network.lm_head.bias.data[-1] = 99
        safetensors.torch.save_file(network._get_adapters(), f"model/adapter.{code}.safetensors")
    Path("model/vocab.json").write_text(json.dumps(vocabularies))
    for part in (
        network,
        extractor,
        transformers.Wav2Vec2CTCTokenizer("model/vocab.json", target_lang="eng"),
    ):
        part.save_pretrained("model")
    write_noise(1, 8000)

    def transcribe(*flags):
        return sternway("transcribe", "audio.wav", "--model", "model", *flags)

    assert "give --language, one of deu, eng" in transcribe().refusal()
    assert "has no language fr" in transcribe("--language", "fr").refusal()
    assert [transcribe("--language", code).out for code in ("eng", "deu", "de")] == ["c\n", "ß\n", "ß\n"]


def test_an_added_token_does_not_erase_a_letter(sternway):
    save(on_waveform, Path("model"))
    settings = json.loads(Path("model/tokenizer_config.json").read_text())
    settings["added_tokens_decoder"]["4"] = {"content": "<extra>", "special": True}
    Path("model/tokenizer_config.json").write_text(json.dumps(settings))
    assert Model("model").vocabulary.tokens[:26] == list(string.ascii_lowercase)


def test_the_channel_flag(sternway):
    save(on_waveform, Path("model"))
    samples = write_noise(1, 8000)
    soundfile.write("call.wav", np.column_stack([samples[::-1], samples]), 8000, "FLOAT")
    alone = sternway("transcribe", "audio.wav", "--model", "model").out
    sides = [sternway("transcribe", "call.wav", "--model", "model", "--channel", side).out for side in (1, 2)]
    assert sides[0] != sides[1] == alone


def test_audio_shorter_than_a_frame(sternway):
    save(on_waveform, Path("model"))
    write_noise(0.005, 8000)
    assert sternway("transcribe", "audio.wav", "--model", "model", "-f", "json").json()["duration"] == 0.005


def test_models_that_cannot_be_used(sternway):
    network, _, _ = save(on_waveform, Path("model"))
    write_noise(1, 8000)

    def refusal(*flags):
        return sternway("transcribe", "audio.wav", "--model", *flags).refusal()

    assert "not a folder with a config.json" in refusal("./absent")
    assert "cannot use the device abacus" in refusal("model", "--model-device", "abacus")
    assert "one of the inputs" in refusal("model", "-o", "model/vocab.json")
    shutil.copytree("model", "headless")
    network.wav2vec2.save_pretrained("headless")
    assert "not trained for CTC" in refusal("headless")
    transformers.WhisperConfig().save_pretrained("whisper")
    assert "a whisper model, not a CTC model" in refusal("whisper")
    Path("model/model.safetensors").write_bytes(b"cut short")
    assert "cannot load the model model" in refusal("model")
