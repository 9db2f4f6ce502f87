"""The command with its default model, on the LibriVox clips."""

import json
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import librivox
import numpy as np
import pytest
import soundfile
import torch
import word_times
from librivox import SEPARATOR

JOINED = 5


@dataclass
class Clip:
    audio: Path
    text: str
    seconds: float
    log_probs: np.ndarray
    flags: tuple


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """The five clips, and then all of them joined, which takes two windows."""
    folder = tmp_path_factory.mktemp("librivox")
    files, texts = zip(*librivox.clips(), strict=True)
    samples = np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])
    soundfile.write(folder / "joined.wav", samples, librivox.RATE)
    (folder / "tokens.json").write_text(json.dumps(librivox.TOKENS))

    made = []
    for file, text in zip([*files, folder / "joined.wav"], [*texts, " ".join(texts)], strict=True):
        log_probs = librivox.log_probs(file)
        np.save(folder / file.stem, log_probs)
        flags = (
            "--emissions",
            folder / f"{file.stem}.npy",
            "--vocabulary",
            folder / "tokens.json",
            "--raw-times",
        )
        made.append(Clip(file, text, soundfile.info(file).duration, log_probs, flags))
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
    assert sternway("align", clip.audio, "text.txt", "--raw-times") == expected
    assert (expected.status, expected.err) == (0, "")


@pytest.mark.parametrize("flags", [(), ("--beam-width", 16)])
@pytest.mark.parametrize("index", range(6))
def test_transcripts(sternway, clips, index, flags):
    clip = clips[index]
    heard = sternway("transcribe", clip.audio, *clip.flags, *flags).out.lower().split()
    # The reference has the reader's slip, "a more a amiable", which the model passes over.
    assert heard == clip.text.replace(" a amiable", " amiable").split()


@pytest.mark.parametrize("index", range(6))
def test_words_lie_where_torchaudios_path_has_them(clips, align_clip, index):
    forced_align = pytest.importorskip("torchaudio.functional").forced_align
    clip = clips[index]
    targets = [[label for word in clip.text.split() for label in librivox.labels(word)]]
    log_probs = torch.tensor(clip.log_probs[None], dtype=torch.float64)
    path = forced_align(log_probs, torch.tensor(targets))[0][0].numpy()

    expected = []
    for is_space, frames in groupby(np.flatnonzero(path).tolist(), lambda frame: path[frame] == SEPARATOR):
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


@pytest.mark.parametrize("place", range(JOINED + 1))
@pytest.mark.parametrize(
    "extra", ["DOCTOR SMITH:", "[laughs]", "00:01:02", "He might have said no more than that.\n"]
)
def test_text_that_nobody_says_moves_no_word(clips, align_clip, place, extra):
    lines = [f"{clip.text}\n" for clip in clips[:JOINED]]
    expected = align_clip(clips[JOINED], "".join(lines)).times()
    words = align_clip(clips[JOINED], "".join([*lines[:place], f"{extra} ", *lines[place:]])).json()["words"]
    assert [(word["word"], word["start"], word["end"]) for word in words if word["spoken"]] == expected
    assert [word["word"] for word in words if not word["spoken"]] == extra.split()


def test_saved_emissions_give_the_same_result(sternway, clips):
    Path("text.txt").write_text(clips[1].text)
    heard = sternway("align", clips[1].audio, "text.txt", "--save-emissions", "clip.npy")
    assert sternway("align", clips[1].audio, "text.txt", "--emissions", "clip.npy") == heard
    # The default model's rule leaves no time between the words of a phrase.
    assert all(word[2] == following[1] for word, following in pairwise(heard.times()[:3]))


def test_word_times_against_timit(shared_folder, tmp_path):
    """The first utterance of each speaker. bench/word_times.py measures them all."""
    for _, files in groupby(
        sorted((shared_folder / "timit").glob("*.wav")), lambda file: file.stem.split("_")[0]
    ):
        first = next(files)
        for file in (first, first.with_suffix(".wrd")):
            (tmp_path / file.name).symlink_to(file)
    utterances = word_times.read_utterances(tmp_path, tmp_path / "cache").values()
    errors = np.concatenate([word_times.word_times(each) - each.truth for each in utterances])
    assert np.abs(errors).mean() < 0.028


def test_any_word_may_be_one_that_the_model_cannot_spell(clips, align_clip):
    clip = clips[2]
    complete = align_clip(clip, clip.text).times()
    for index in range(len(complete)):
        words = clip.text.split()
        words[index] = "R&D"
        times = align_clip(clip, " ".join(words)).times()
        assert [time[1:] for time in times] == [time[1:] for time in complete]
