"""Windows, and tiny random models of other kinds than the default."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import transformers

from sternway.speech.chunking import Stride, run_in_windows
from sternway.speech.model import Model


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


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
LOWER_CASE = [*string.ascii_lowercase, "/", "[UNK]", "[PAD]"]


def letter_tokenizer(folder):
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(LOWER_CASE)}))
    names = {"unk_token": "[UNK]", "pad_token": "[PAD]", "word_delimiter_token": "/"}
    return transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **names)


def on_waveform(folder, rate=8000, **changes):
    """With no attention and no norm over time, a frame depends on its neighbours alone."""
    tokenizer = letter_tokenizer(folder)
    config = transformers.Wav2Vec2Config(
        **SIZES | {"num_hidden_layers": 0} | changes,
        conv_dim=(8, 8, 8),
        conv_stride=(5, 7, 6),
        conv_kernel=(10, 7, 8),
        feat_extract_norm="layer",
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
    )
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=rate, do_normalize=False)
    return transformers.Wav2Vec2ForCTC(config), extractor, tokenizer


def with_adapter(folder):
    return on_waveform(folder, add_adapter=True, num_adapter_layers=1)


def on_filterbanks(folder):
    tokenizer = letter_tokenizer(folder)
    config = transformers.Wav2Vec2BertConfig(**SIZES, vocab_size=len(tokenizer), pad_token_id=28)
    return transformers.Wav2Vec2BertForCTC(config), transformers.SeamlessM4TFeatureExtractor(), tokenizer


def with_subwords(folder):
    pieces = ["<unk>", "▁", "▁the", "▁c", "at", *string.ascii_lowercase, "<pad>"]
    core = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=core, unk_token="<unk>", pad_token="<pad>")
    encoder = SIZES | {"subsampling_conv_channels": 4}
    config = transformers.ParakeetCTCConfig(encoder_config=encoder, vocab_size=32, pad_token_id=31)
    return transformers.ParakeetForCTC(config), transformers.ParakeetFeatureExtractor(), tokenizer


def save(make, folder):
    folder.mkdir()
    torch.manual_seed(0)
    parts = make(folder)
    for part in parts:
        part.save_pretrained(folder)
    return parts


def write_noise(seconds, rate):
    samples = np.random.default_rng(0).normal(0, 0.1, round(seconds * rate)).astype(np.float32)
    soundfile.write("audio.wav", samples, rate, "FLOAT")
    return samples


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
