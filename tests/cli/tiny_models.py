"""Tiny models with random weights."""

import json
import string

import numpy as np
import soundfile
import tokenizers
import torch
import transformers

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
