"""The default model on five clips of a LibriVox reading, from Debian's pocketsphinx-testdata."""

import json
import re
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import sternway as sw
from sternway._cli.arguments import DEFAULT_MODEL
from sternway._cli.audio import Audio
from sternway._cli.model import Model
from sternway._cli.progress import ignore

LIBRIVOX = Path("/usr/share/pocketsphinx/test/data/librivox")
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
JOINED = 5


@dataclass
class Clip:
    audio: Path
    text: str
    seconds: float
    log_probs: np.ndarray
    flags: tuple


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """The five clips, and then all of them joined, which takes two windows. Each is heard once."""
    if not LIBRIVOX.is_dir():
        pytest.fail(f"{LIBRIVOX} is missing; install Debian's pocketsphinx-testdata")
    folder = tmp_path_factory.mktemp("librivox")
    listed = re.findall(r"<s> (.*) </s> \((.*)\)", (LIBRIVOX / "transcription").read_text())
    texts, files = [text for text, _ in listed], [LIBRIVOX / f"{name}.wav" for _, name in listed]
    samples = np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])
    soundfile.write(folder / "joined.wav", samples, 16000)
    (folder / "tokens.json").write_text(json.dumps(TOKENS))

    model, made = Model(DEFAULT_MODEL, "cpu"), []
    for file, text in zip([*files, folder / "joined.wav"], [*texts, " ".join(texts)], strict=True):
        emissions = model.run(Audio(str(file)), ignore)
        np.save(folder / file.stem, emissions.log_probs)
        flags = ("--emissions", folder / f"{file.stem}.npy", "--vocabulary", folder / "tokens.json")
        made.append(Clip(file, text, emissions.duration, emissions.log_probs, flags))
    return made


@pytest.fixture
def align_clip(sternway):
    def run(clip, text, *flags):
        Path("text.txt").write_text(text)
        return sternway("align", clip.audio, "text.txt", *clip.flags, *flags)

    return run


def test_with_no_flags_but_the_files(sternway, clips, align_clip):
    clip = clips[1]
    expected = align_clip(clip, "He was not an ill-disposed young man.")
    assert sternway("align", clip.audio, "text.txt") == expected
    assert (expected.status, expected.err) == (0, "")


@pytest.mark.parametrize("flags", [(), ("--beam-width", 16)])
@pytest.mark.parametrize("index", range(6))
def test_transcripts(sternway, clips, index, flags):
    clip = clips[index]
    heard = sternway("transcribe", clip.audio, *clip.flags, *flags).out.lower().split()
    # The reference has the reader's slip, "a more a amiable", which the model passes over.
    assert heard == clip.text.replace(" a amiable", " amiable").split()


@pytest.mark.parametrize("index", range(6))
def test_the_same_paths_as_torchaudio(clips, align_clip, index):
    forced_align = pytest.importorskip("torchaudio.functional").forced_align
    clip = clips[index]
    targets = np.array([[TOKENS.index(letter) for letter in clip.text.upper().replace(" ", "|") + "|"]])
    log_probs = torch.tensor(clip.log_probs[None], dtype=torch.float64)
    path = forced_align(log_probs, torch.tensor(targets))[0][0].numpy()
    np.testing.assert_array_equal(sw.ctc_align(clip.log_probs[:, None], targets).paths, [path])

    expected = []
    for is_space, frames in groupby(np.flatnonzero(path).tolist(), lambda frame: TOKENS[path[frame]] == "|"):
        if not is_space:
            frames = list(frames)
            expected.append((frames[0] / 50, (frames[-1] + 1) / 50))
    for flags in [(), ("--no-gaps",)]:
        result = align_clip(clip, clip.text, *flags)
        assert [(start, end) for _, start, end in result.times()] == expected
        assert result.json()["gaps"] == []


def test_joined_clips_keep_their_own_times(clips, align_clip):
    starts = accumulate((clip.seconds for clip in clips), initial=0)
    alone = [
        (offset + start, offset + end)
        for offset, clip in zip(starts, clips[:JOINED], strict=False)
        for _, start, end in align_clip(clip, clip.text).times()
    ]
    joined = [(start, end) for _, start, end in align_clip(clips[JOINED], clips[JOINED].text).times()]
    # With other context, and frames half a step apart, the model moves a letter by a few frames at most.
    np.testing.assert_allclose(joined, alone, atol=0.1)


@pytest.mark.parametrize("kept", ["1234", "234", "0134", "0124", "034", "0123", "01", "13", "024", "2", "4"])
def test_missing_clips_become_gaps(clips, align_clip, kept):
    joined, edges = clips[JOINED], list(accumulate((clip.seconds for clip in clips[:JOINED]), initial=0))
    complete = align_clip(joined, joined.text).times()
    owners = [index for index, clip in enumerate(clips[:JOINED]) for _ in clip.text.split()]
    result = align_clip(joined, " ".join(clips[int(index)].text for index in kept))

    expected = [(owner, *word) for owner, word in zip(owners, complete, strict=True) if str(owner) in kept]
    assert result.times() == [(word, start, end) for _, word, start, end in expected]
    assert all(edges[owner] <= start < end <= edges[owner + 1] for owner, _, start, end in expected)

    missing = [list(run) for absent, run in groupby(range(JOINED), lambda at: str(at) not in kept) if absent]
    gaps = [(gap["start"], gap["end"]) for gap in result.json()["gaps"]]
    # Each clip has under half a second of silence at either end.
    np.testing.assert_allclose(gaps, [(edges[run[0]], edges[run[-1] + 1]) for run in missing], atol=0.5)


def test_any_word_may_be_one_that_the_model_cannot_spell(clips, align_clip):
    clip = clips[2]
    complete = align_clip(clip, clip.text).times()
    for index in range(len(complete)):
        words = clip.text.split()
        words[index] = "1811"
        times = align_clip(clip, " ".join(words)).times()
        assert [time[1:] for time in times] == [time[1:] for time in complete]
