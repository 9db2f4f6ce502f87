"""Folders of recordings, and saved emissions."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sternway import speech
from tiny_models import on_waveform, save, write_noise

ALIGN = ("align", "in", "-o", "out", "--model", "model", "-q")
STORED = Path(__file__).parent / "stored" / "emissions_1.npy"


@pytest.fixture
def loads(sternway, monkeypatch):
    """Makes a model and a folder of three recordings. Lists each loading of a model."""
    save(on_waveform, Path("model"))
    write_noise(1, 8000)
    Path("in/sub").mkdir(parents=True)
    for stem in ("a", "b.1", "sub/a"):
        shutil.copy("audio.wav", f"in/{stem}.WAV")
        Path(f"in/{stem}.txt").write_text("the cat")
    Path("in/._a.wav").write_text("left by macOS")
    calls, load = [], speech.Model.__init__
    monkeypatch.setattr(speech.Model, "__init__", lambda *a, **k: calls.append(load(*a, **k)))
    return calls


def outputs(folder="out"):
    return {
        str(file.relative_to(folder)): file.read_text() for file in Path(folder).rglob("*") if file.is_file()
    }


def test_a_folder_loads_the_model_once(sternway, loads):
    assert (sternway(*ALIGN).status, len(loads)) == (0, 1)
    alone = sternway("align", "in/a.WAV", "--model", "model", "in/a.txt").out
    assert outputs() == dict.fromkeys(["a.json", "b.1.json", "sub/a.json"], alone)
    assert sternway("transcribe", "in", "-o", "grids", "-f", "textgrid", "--model", "model").status == 0
    assert "b.1.TextGrid" in outputs("grids")


def test_linked_folders_and_subtitles_named_for_their_language(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a.mp4", "a.pt-BR.srt", "b.mp4", "b.en.srt", "b.de.srt", "c.wav", "c.old.wav", "c.old.txt"]
    for name in [*(f"in/{name}" for name in names), "other/d.wav", "other/d.sbv"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("in/linked").symlink_to("../other")
    Path("other/back").symlink_to("../in")
    Path("in/up").symlink_to("..")
    found = {
        recording.stem: recording.text and recording.text.name for recording in speech.find_recordings("in")
    }
    assert found == {"a": "a.pt-BR.srt", "b": None, "c": None, "c.old": "c.old.txt", "linked/d": "d.sbv"}


def test_each_failure_is_named_and_stops_no_other(sternway, loads):
    Path("in/a.WAV").write_text("damaged")
    for name in ("lone.wav", "twice.wav", "twice.flac"):
        shutil.copy("audio.wav", f"in/{name}")
    result = sternway(*ALIGN)
    lines = result.err.splitlines()
    assert sorted(line.split(": ")[2] for line in lines[:-1]) == [
        "in/a.WAV",
        "in/lone.wav",
        "in/twice.flac",
        "in/twice.wav",
    ]
    assert (result.status, lines[-1]) == (1, "sternway: error: 4 of 6 recordings failed")
    assert sorted(outputs()) == ["b.1.json", "sub/a.json"]


def test_a_second_run_does_only_what_is_missing_or_has_changed(sternway, loads):
    sternway(*ALIGN)
    assert "3 of 3 recordings are done already" in sternway(*ALIGN[:-1]).err
    assert len(loads) == 1
    expected = outputs() | {"sub/a.json": "kept"}
    Path("out/sub/a.json").write_text("kept")
    Path("out/a.json").unlink()
    Path("out/b.1.json").write_text("older than its text")
    os.utime("out/b.1.json", (0, 0))
    assert (sternway(*ALIGN).status, outputs()) == (0, expected)
    sternway(*ALIGN, "--overwrite")
    assert outputs()["sub/a.json"] == expected["a.json"]


def test_files_beside_the_recordings_are_safe(sternway, loads):
    for text in Path("in").rglob("*.txt"):
        os.utime(text, (0, 0))
    assert "give --overwrite" in sternway("transcribe", "in", "-o", "in", "--model", "model").err
    Path("in/a.txt").rename("in/a.srt")
    for flags in [(), ("--overwrite",)]:
        assert "in/a.srt: it is one of the inputs" in sternway(*ALIGN, "-o", "in", "-f", "srt", *flags).err
    assert Path("in/a.srt").read_text() == Path("in/b.1.txt").read_text() == "the cat"


def test_corrected_texts_are_aligned_again_without_the_model(sternway, loads):
    sternway(*ALIGN, "--save-emissions", "saved")
    Path("texts/sub").mkdir(parents=True)
    for stem in ("a", "b.1", "sub/a"):
        Path(f"texts/{stem}.lab").write_text("a dog")
    assert sternway("align", "in", "texts", "-o", "again", "--emissions", "saved", "-q").status == 0
    assert len(loads) == 1
    assert outputs("again")["a.json"] == sternway("align", "in/a.WAV", "texts/a.lab", "--model", "model").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("align", "."), "needs --output FOLDER"),
        (("align", "a.wav"), "TEXT is required"),
        (("align", "-", "-"), "only one input"),
        (("align", ".", "a.txt", "-o", "out"), "must be one too"),
        (("transcribe", ".", "-o", "out"), "holds no audio"),
        (("transcribe", "a.wav", "--save-emissions", "a"), "must end in .npy"),
        (("transcribe", "a.wav", "--encoding", "hex"), "not the name of an encoding"),
        (("transcribe", "a.wav", "--language", "a b"), "not a language code"),
    ],
)
def test_wrong_arguments(sternway, arguments, message):
    assert message in sternway(*arguments).refusal()


def test_emissions_of_the_first_stored_version_open(sternway):
    assert sternway("transcribe", "--emissions", STORED, "-f", "json").times() == [
        ("é", 0, 0.075),
        ("ba", 0.075, 0.25),
    ]
    speech.save_emissions(speech.load_emissions(STORED), "copy.npy")
    np.testing.assert_allclose(np.load("copy.npy"), np.load(STORED), atol=1e-6)
    stored = json.loads(STORED.with_suffix(".vocabulary.json").read_text())
    assert json.loads(Path("copy.vocabulary.json").read_text()).items() >= stored.items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": 9}, "describes emissions of shape [9, 5]"),
        ({"sternway_emissions": 2}, "later version"),
        ({"blank": "x"}, "damaged"),
        ({}, "is of 0.250 s, but audio.wav lasts 0.600 s"),
    ],
)
def test_saved_emissions_that_do_not_fit(sternway, change, message):
    shutil.copy(STORED, "a.npy")
    stored = json.loads(STORED.with_suffix(".vocabulary.json").read_text())
    Path("a.vocabulary.json").write_text(json.dumps(stored | change))
    soundfile.write("audio.wav", np.zeros(600), 1000)
    assert message in sternway("transcribe", "audio.wav", "--emissions", "a.npy").refusal()
