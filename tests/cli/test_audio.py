"""Reading audio, and drawing it."""

import io
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import soundfile
from matplotlib.image import imread

from recordings import EMISSIONS, write_speech
from sternway.speech import Audio, SpeechError, SpeechWarning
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


def samples_of(file, **options):
    return np.concatenate(list(Audio(file, **options).blocks(16000)))


def encode(file, codec, samples, rate=48000, *, delay=0, video=False, options=None, title="A title"):
    """The sound starts `delay` seconds after the picture."""
    with av.open(str(file), "w", options=options) as container:
        container.metadata["title"] = title
        picture = container.add_stream("mpeg4", rate=1, width=16, height=16) if video else None
        sound = container.add_stream(codec, rate=rate, layout="mono")
        if picture:
            container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), delay * rate
        container.mux([*sound.encode(frame), *sound.encode(None)])


def offset_of_chirp(samples):
    """In seconds."""
    spectra = [np.fft.rfft(signal, 1 << 19) for signal in (samples, chirp(16000))]
    return np.fft.irfft(spectra[0] * spectra[1].conj()).argmax() / 16000


@pytest.mark.parametrize(
    ("name", "codec", "video", "delay"),
    [
        ("a.m4a", "aac", False, 0),
        ("a.webm", "libopus", False, 0),
        ("http:a.opus", "libopus", False, 0),
        ("a.mp4", "aac", True, 0),
        ("a.mkv", "flac", True, 0),
        ("a.mkv", "flac", True, 2),
    ],
)
def test_containers_and_video_keep_the_players_time(tmp_path, monkeypatch, name, codec, video, delay):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / name, codec, chirp(48000), video=video, delay=delay)
    assert offset_of_chirp(samples_of(name)) == pytest.approx(delay, abs=0.001)
    # AAC fills its last frame of 21 ms.
    assert Audio(name).duration() == pytest.approx(4 + delay, abs=0.022)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "codec", "rates"),
    [("mp3", "mp3", [48000] * 3), ("mp3", "mp3", [48000, 44100, 32000]), ("opus", "libopus", [48000] * 3)],
)
def test_joined_files_are_read_whole(tmp_path, suffix, codec, rates):
    with (tmp_path / f"joined.{suffix}").open("wb") as joined:
        for rate in rates:
            encode(tmp_path / f"part.{suffix}", codec, chirp(rate), rate, title="x" * 3000)
            joined.write((tmp_path / f"part.{suffix}").read_bytes())
    samples = samples_of(joined.name)
    # A later MP3 keeps its header's frame and the encoder's padding, as it does in a player.
    assert 12 <= len(samples) / 16000 < 12.25
    assert np.std(samples[-32000:]) == pytest.approx(np.std(chirp(16000)), rel=0.1)


def test_lengths_in_headers_are_not_trusted(tmp_path):
    loud_then_quiet = np.concatenate(
        [np.random.default_rng(0).uniform(-0.5, 0.5, 44100), np.zeros(9 * 44100)]
    )
    soundfile.write(tmp_path / "a.mp3", loud_then_quiet, 44100, bitrate_mode="VARIABLE", compression_level=0)
    (tmp_path / "a.mp3").write_bytes((tmp_path / "a.mp3").read_bytes().replace(b"Xing", bytes(4), 1))
    assert Audio(tmp_path / "a.mp3").duration() == pytest.approx(10, abs=0.1)

    soundfile.write(tmp_path / "a.wav", chirp(16000), 16000)
    data = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:40] + bytes(4) + data[44:])
    assert Audio(tmp_path / "a.wav").duration() == 4


def test_a_wav_is_not_read_in_part(tmp_path):
    file = tmp_path / "a.wav"
    soundfile.write(file, chirp(16000), 16000)
    data = file.read_bytes()
    for trailer in (
        b"LIST" + (9000).to_bytes(4, "little") + b"x" * 9000,
        b"ID3" + b"\xff" * 9000,
        bytes(9000),
    ):
        file.write_bytes(data + trailer)
        assert Audio(file).duration() == 4
    for content in (data + data, data[:40] + (32000).to_bytes(4, "little") + data[44:]):
        file.write_bytes(content)
        with pytest.raises(SpeechError, match="more sound than its header states"):
            Audio(file).duration()


def test_standard_input_may_hold_a_format_that_needs_seeking(sternway, monkeypatch):
    write_speech("_" * 38 + "GO")
    encode("a.m4a", "aac", chirp(48000))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("a.m4a").read_bytes())))
    assert sternway("transcribe", "-", *EMISSIONS, "-f", "json", "--plot", "a.svg").times() == [
        ("GO", 3.8, 4)
    ]


@pytest.mark.parametrize(
    ("gains", "gain"), [([1, -1], 1), ([1, -0.5], 0.75), ([0, 1, -1], 2 / 3), ([1, 0], 0.5)]
)
def test_an_inverted_channel_does_not_cancel(tmp_path, gains, gain):
    soundfile.write(tmp_path / "a.wav", np.outer(chirp(16000), gains), 16000, "FLOAT")
    np.testing.assert_allclose(samples_of(tmp_path / "a.wav"), gain * chirp(16000), atol=1e-6)


@pytest.mark.parametrize("channels", [2, 12])
def test_one_channel(tmp_path, channels):
    sides = np.random.default_rng(0).uniform(-1, 1, (16000, channels)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", sides, 16000, "FLOAT")
    np.testing.assert_array_equal(samples_of(tmp_path / "a.wav", channel=2), sides[:, 1])
    np.testing.assert_allclose(samples_of(tmp_path / "a.wav"), sides.mean(axis=1), atol=1e-6)
    with pytest.raises(SpeechError, match=f"no channel 13: it has {channels}"):
        Audio(tmp_path / "a.wav", channel=13)


@pytest.mark.parametrize(
    ("samples", "rate", "message"), [([0, np.nan] * 99, 8000, "NaN"), ([0.0, 0.0], 1, "rate of 1 Hz")]
)
def test_samples_that_cannot_be_used(tmp_path, samples, rate, message):
    soundfile.write(tmp_path / "a.wav", samples, rate, "FLOAT")
    with pytest.raises(SpeechError, match=message):
        samples_of(tmp_path / "a.wav")


def test_a_damaged_mp3_is_named(tmp_path):
    encode(tmp_path / "a.mp3", "mp3", chirp(48000))
    data = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[:9000] + bytes(1500) + data[10500:])
    with pytest.warns(SpeechWarning, match="a.mp3 is damaged"):
        samples_of(tmp_path / "a.mp3")


def cut_short(name):
    soundfile.write(name, chirp(16000), 16000)
    Path(name).write_bytes(Path(name).read_bytes()[:9000])


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.wav", lambda name: None, "cannot read a.wav: No such file"),
        ("a.wav", lambda name: Path(name).touch(), "a.wav is empty"),
        ("a.wav", lambda name: soundfile.write(name, [], 16000), "holds no samples"),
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
    said, text = "_IT|COSTS|TEN|DOLLARS|NOW_", "It costs $10_@$ 今"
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
    align("_GO_", "go\x01", "--plot", "plot.svg", "--encoding", "ascii")
    assert ElementTree.parse("plot.svg").getroot().tag.endswith("svg")
    assert "<!-- go -->" in Path("plot.svg").read_text("utf-8")
