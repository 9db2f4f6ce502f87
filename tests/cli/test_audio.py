"""Reading audio, and drawing it."""

import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

from recordings import EMISSIONS, write_speech
from sternway.speech import Audio
from sternway.speech.progress import ignore
from sternway.speech.spectrogram import spectrogram


def chirp(rate, seconds=4):
    time = np.arange(seconds * rate) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 50 * time) * time)


# A lossless file differs by its 16 bits and the resampler's ripple, and a lossy one by its codec's noise.
# A shift of one sample would be an error of 0.06.
@pytest.mark.parametrize(
    ("name", "rate", "channels", "tolerance"),
    [
        ("a.wav", 16000, 1, 1e-3),
        ("a.wav", 8000, 6, 1e-3),
        ("é a.flac", 44100, 2, 1e-3),
        ("a.ogg", 48000, 2, 0.03),
        ("a.mp3", 44100, 2, 0.03),
    ],
)
def test_any_rate_and_channels_become_the_same_samples(tmp_path, capfd, name, rate, channels, tolerance):
    gains = np.linspace(0, 2, channels) if channels > 1 else [1]
    soundfile.write(tmp_path / name, np.outer(chirp(rate), gains), rate)
    audio = Audio(str(tmp_path / name))
    samples = np.concatenate(list(audio.blocks(16000)))
    assert (len(samples), audio.duration()) == (64000, 4)
    np.testing.assert_allclose(samples[800:-800], chirp(16000)[800:-800], atol=tolerance)
    assert capfd.readouterr().err == ""


def cut_short(name):
    soundfile.write(name, chirp(16000), 16000)
    Path(name).write_bytes(Path(name).read_bytes()[:9000])


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.wav", lambda name: None, "cannot read a.wav: No such file"),
        ("a.wav", lambda name: Path(name).mkdir(), "must be a file"),
        ("a.wav", lambda name: Path(name).touch(), "a.wav is empty"),
        ("a.wav", lambda name: soundfile.write(name, [], 16000), "holds no samples"),
        ("a.wav", lambda name: soundfile.write(name, [0, np.nan], 10, "FLOAT"), "NaN"),
        ("a.wav", lambda name: Path(name).write_text("words"), "cannot read a.wav as audio"),
        ("a.mp3", lambda name: Path(name).write_text("words " * 999), "cannot read a.mp3 as audio"),
        ("a.raw", lambda name: Path(name).write_text("words"), "cannot read a.raw as audio"),
        ("a.flac", cut_short, "damaged"),
    ],
)
def test_audio_that_cannot_be_used(sternway, name, make, message):
    write_speech("_A_")
    make(name)
    assert message in sternway("transcribe", name, *EMISSIONS).refusal()


def test_the_spectrogram_puts_a_tone_in_its_place_without_holding_the_audio(tmp_path):
    rate, seconds = 8000, 300
    samples = np.zeros(rate * seconds)
    samples[290 * rate : 291 * rate] = np.sin(2 * np.pi * 1000 * np.arange(rate) / rate) / 2
    soundfile.write(tmp_path / "a.wav", samples, rate)
    audio = Audio(str(tmp_path / "a.wav"))

    def loud_cells(start, end, columns):
        return np.argwhere(spectrogram(audio, start, end, columns, ignore) > -3).tolist()

    def peak_memory(end):
        tracemalloc.start()
        try:
            spectrogram(audio, 0, end, 100, ignore)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Rows are 40 Hz apart.
    assert loud_cells(0, 300, 300) == [[25, 290]]
    assert loud_cells(288, 292, 8) == [[25, 4], [25, 5]]
    assert peak_memory(300) < 1.2 * peak_memory(30)


def test_the_plot(align):
    said, text = "_IT|COSTS|TEN|DOLLARS|NOW_", "It costs $10_$ 今"
    assert align(said, text, "--plot", "plot.png", "-q").err == ""
    pixels = np.round(imread("plot.png")[40:, :, :3] * 255)
    # Below the key, the blue bars of the first two words end before the pink of the others begins.
    blue, pink = (
        np.flatnonzero((pixels == rgb).all(axis=2).any(axis=0)) for rgb in [(0, 114, 178), (204, 121, 167)]
    )
    assert blue.max() < pink.min()
    assert len(blue) / len(pink) == pytest.approx(7 / 14, abs=0.05)

    align(said, text, "--plot", "plot.svg", "--plot-range", 0, 0.9)
    drawing = Path("plot.svg").read_text("utf-8")
    assert "<!-- costs -->" in drawing
    assert "$10" not in drawing
    assert "lasts only 2.6 s" in align(said, text, "--plot", "plot.svg", "--plot-range", 5, 6).refusal()


def test_a_range_that_starts_in_the_last_millisecond(sternway):
    write_speech("_A_")
    soundfile.write("audio.wav", np.zeros(3004), 10_000)
    flags = ("--plot", "plot.png", "--plot-range", 0.3002, 1)
    assert "lasts only 0.3 s" in sternway("transcribe", "audio.wav", *EMISSIONS, *flags).refusal()


def test_a_control_character_does_not_spoil_an_svg(align):
    align("_GO_", "go\x01", "--plot", "plot.svg")
    assert ElementTree.parse("plot.svg").getroot().tag.endswith("svg")
    assert "<!-- go -->" in Path("plot.svg").read_text("utf-8")
