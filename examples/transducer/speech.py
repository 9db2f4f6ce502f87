"""Spoken digits, recorded or synthetic, joined into batches of utterances."""

import io
import itertools
import random
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
import torch
import torchaudio
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

RATE, BANDS = 8000, 40
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# Class 0 is the blank.
ALPHABET = "_ " + "".join(sorted(set("".join(WORDS))))

_TRAINING_VOICES = ("m1", "m2", "m4", "m5", "m6", "m7", "f1", "f3", "f4", "f5", "klatt", "Annie", "david")
_TEST_VOICES = ("m3", "f2", "linda", "paul")
_ACCENTS = ("en", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029")
_MEL = torchaudio.transforms.MelSpectrogram(RATE, n_fft=256, win_length=200, hop_length=80, n_mels=BANDS)


class Recording(NamedTuple):
    word: str
    samples: Tensor


# Recordings by speaker.
Corpus = dict[str, list[Recording]]


class Batch(NamedTuple):
    features: Tensor  # [B, BANDS, frames of 10 ms]
    frames: Tensor
    targets: Tensor  # [B, U]
    labels: Tensor
    texts: list[str]


def _read(file: Path | BinaryIO) -> Tensor:
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    samples = soxr.resample(samples.mean(1), rate, RATE)
    if not samples.any():
        raise ValueError(f"{file} is silent")
    return torch.from_numpy(samples / np.abs(samples).max())


def read_recordings(folder: Path) -> tuple[Corpus, Corpus]:
    """The training and test sets of files `{digit}_{speaker}_{index}.wav`. Indices below 5 are tests."""
    training: Corpus = defaultdict(list)
    test: Corpus = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if name := re.fullmatch(r"([0-9])_(.+)_([0-9]+)\.wav", path.name, re.IGNORECASE):
            part = test if int(name[3]) < 5 else training
            part[name[2]].append(Recording(WORDS[int(name[1])], _read(path)))
    if not (training and test):
        raise ValueError(f"{folder} needs files like 7_ann_0.wav, with indices both below 5 and from 5 on")
    return training, test


def synthesise(rng: random.Random) -> tuple[Corpus, Corpus]:
    """A training set and a test set by espeak-ng, with different voices."""

    def say(word: str, voice: str) -> Recording:
        manner = ["-v", voice, "-s", str(rng.randint(130, 210)), "-p", str(rng.randint(30, 70))]
        wav = subprocess.run(["espeak-ng", *manner, "-z", "--stdout", word], capture_output=True, check=True)
        return Recording(word, _read(io.BytesIO(wav.stdout)))

    def corpus(voices: tuple[str, ...]) -> Corpus:
        lines = list(itertools.product(WORDS, _ACCENTS))
        return {voice: [say(word, f"{accent}+{voice}") for word, accent in lines] for voice in voices}

    return corpus(_TRAINING_VOICES), corpus(_TEST_VOICES)


def _features(recordings: list[Recording], rng: random.Random, is_training: bool) -> Tensor:
    """Log-mel features [frames, BANDS] of the recordings in a row, with short gaps and a little noise."""
    pieces = [(torch.zeros(rng.randint(100, 800)), each.samples * rng.uniform(0.5, 1)) for each in recordings]
    samples = torch.cat([*itertools.chain(*pieces), torch.zeros(400)])
    if is_training:
        samples = torch.from_numpy(soxr.resample(samples.numpy(), RATE, RATE * rng.uniform(0.88, 1.12), "LQ"))
    features: Tensor = (_MEL(samples + 1e-3 * torch.randn_like(samples)) + 1e-4).log().T
    return (features - features.mean(0)) / 3


def make_batch(utterances: list[list[Recording]], rng: random.Random, is_training: bool) -> Batch:
    features = [_features(recordings, rng, is_training) for recordings in utterances]
    texts = ["".join(f"{each.word} " for each in recordings) for recordings in utterances]
    targets = [torch.tensor([ALPHABET.index(letter) for letter in text], dtype=torch.int32) for text in texts]
    return Batch(
        features=pad_sequence(features, batch_first=True).transpose(1, 2),
        frames=torch.tensor(list(map(len, features)), dtype=torch.int32),
        targets=pad_sequence(targets, batch_first=True),
        labels=torch.tensor(list(map(len, targets)), dtype=torch.int32),
        texts=texts,
    )


def training_batch(corpus: Corpus, size: int, words: int, rng: random.Random) -> Batch:
    """Utterances of one speaker each. All have as many words, as if the corpus were sorted by length."""
    speakers = rng.choices(list(corpus.values()), k=size)
    return make_batch([rng.choices(recordings, k=words) for recordings in speakers], rng, is_training=True)


def test_batches(corpus: Corpus, words: int, rng: random.Random) -> list[Batch]:
    """Every recording is heard five times, in different company."""
    batches = []
    for recordings in list(corpus.values()) * 5:
        mixed = rng.sample(recordings, len(recordings))
        utterances = [mixed[start : start + words] for start in range(0, len(mixed), words)]
        batches.append(make_batch(utterances, rng, is_training=False))
    return batches
