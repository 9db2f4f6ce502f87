"""Made-up speech, whose times are known exactly."""

import json
import string
from pathlib import Path

import numpy as np
import pytest

soundfile = pytest.importorskip("soundfile", reason="the command's tests need the test extra")

LETTERS = ["<pad>", "<unk>", "|", "'", *string.ascii_uppercase]
FILES = ("--emissions", "emissions.npy", "--vocabulary", "vocab.json")
# With raw times, a word has just the frames that a test gave it.
EMISSIONS = (*FILES, "--raw-times")


def logits_of(said, tokens=LETTERS, blank=0):
    """One frame for each item of `said`, which is a token, or _ for the blank."""
    path = [blank if item == "_" else tokens.index(item) for item in said]
    logits = np.random.default_rng(0).uniform(-0.1, 0.1, (len(path), len(tokens))).astype(np.float32)
    logits[:, blank] += 2
    logits[np.arange(len(path)), path] += 12
    return logits


def write_speech(said, tokens=LETTERS, blank=0):
    """Writes audio.wav, and emissions at 10 frames a second, to the working folder. Returns their flags."""
    np.save("emissions.npy", logits_of(said, tokens, blank))
    Path("vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    soundfile.write("audio.wav", np.zeros(100 * len(said)), 1000)
    return EMISSIONS
