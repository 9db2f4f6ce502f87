"""Emissions in files: another model's output, or what `save_emissions` kept."""

import json
import math
import os
from typing import Any

import numpy as np

from sternway.speech import output
from sternway.speech.audio import Audio
from sternway.speech.emissions import Emissions, frames_within
from sternway.speech.errors import SpeechError, warn
from sternway.speech.inputs import FileName, shown_name
from sternway.speech.scores_file import read_scores
from sternway.speech.text_file import read_file
from sternway.speech.vocabulary import Vocabulary
from sternway.speech.vocabulary_file import parse_vocabulary

# Convolutions without padding lose a frame or two at the end, and padded ones gain as many.
EDGE_FRAMES = 3
# Hops of 10 ms, times the factors by which models subsample.
STEPS_MILLISECONDS = (10, 20, 30, 40, 50, 60, 80, 100, 120, 160, 200, 240, 320)
# A model that is run in chunks loses a frame in each, so up to this share of them.
LOST_IN_CHUNKS = 0.0025

# The description of saved emissions is a stored format: later versions may only add keys.
VERSION_KEY = "sternway_emissions"
VERSION = 1
FIELDS: dict[str, tuple[type, ...]] = {
    "frames": (int,),
    "frame_rate": (int, float),
    "duration": (int, float),
    "model": (str, type(None)),
    "language": (str, type(None)),
    "blank": (int,),
    "delimiter": (str,),
    "tokens": (list,),
}


def description_of(file: FileName) -> str:
    """The name of the file that goes with saved emissions."""
    return f"{os.fspath(file).removesuffix('.npy')}.vocabulary.json"


def emissions_files(emissions: Emissions, file: FileName) -> dict[str, output.Content]:
    vocabulary = emissions.vocabulary
    description = {
        VERSION_KEY: VERSION,
        "frames": len(emissions.scores),
        "frame_rate": emissions.frame_rate,
        "duration": emissions.duration,
        "model": emissions.model,
        "language": emissions.language,
        "blank": vocabulary.blank,
        "delimiter": vocabulary.delimiter,
        "tokens": vocabulary.tokens,
    }
    return {
        description_of(file): f"{json.dumps(description, indent=1)}\n".encode(),
        os.fspath(file): lambda stream: np.save(stream, emissions.log_probs),
    }


def save_emissions(emissions: Emissions, file: FileName) -> None:
    """Writes NAME.npy, and the vocabulary and frame rate to NAME.vocabulary.json."""
    output.write(emissions_files(emissions, file))


def parse_description(text: str, name: str, shape: tuple[int, int]) -> dict[str, Any] | None:
    """None if the text is an ordinary vocabulary."""
    if f'"{VERSION_KEY}"' not in text:
        return None
    try:
        saved: dict[str, Any] = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise SpeechError(f"{name} is not valid JSON: {error}") from error
    if saved.get(VERSION_KEY) != VERSION:
        raise SpeechError(f"{name} was saved by a later version of sternway")
    if not (
        all(isinstance(saved.get(key, ...), types) for key, types in FIELDS.items())
        and all(isinstance(token, str) for token in saved["tokens"])
        and 0 <= saved["blank"] < len(saved["tokens"])
        and 0 < saved["frame_rate"] <= 1000
        and 0 < saved["duration"] < 1e9
    ):
        raise SpeechError(f"{name} is damaged: a field is missing or out of range")
    if (described := (saved["frames"], len(saved["tokens"]))) != shape:
        raise SpeechError(f"{name} describes emissions of shape {list(described)}, not {list(shape)}")
    return saved


def infer_frame_rate(frames: int, duration: float) -> float | None:
    """None if no usual step fits. Spreading the frames over audio that was cut would shift every time."""
    step = min(STEPS_MILLISECONDS, key=lambda step: abs(1000 * duration / step - frames))
    missing = 1000 * duration / step - frames
    if abs(missing) <= EDGE_FRAMES:
        return 1000 / step
    return frames / duration if 0 < missing <= EDGE_FRAMES + LOST_IN_CHUNKS * frames else None


def fit_to_audio(name: str, frames: int, frame_rate: float | None, audio: Audio) -> float:
    """The frame rate, once it is sure that the frames are those of this audio."""
    duration = audio.duration()
    misfit = f"the {frames} frames of {name} do not fit the {duration:.3f} s of {audio.name}"
    if frame_rate is None and audio.is_cut_short():
        raise SpeechError(f"{audio.name} is cut short, so it cannot tell the frame rate; give --frame-rate")
    frame_rate = frame_rate or infer_frame_rate(frames, duration)
    if frame_rate is None:
        raise SpeechError(
            f"{misfit} at any usual frame rate; if neither is cut short, "
            f"give --frame-rate {frames / duration:.6g}"
        )
    within = frames_within(duration, frame_rate)
    if within == 0 or frames > within + EDGE_FRAMES:
        raise SpeechError(misfit)
    if (covered := frames / frame_rate) < min(0.9 * duration, duration - 0.5):
        warn(f"the emissions cover only {covered:.1f} s of {duration:.1f} s")
    return frame_rate


def load_emissions(
    file: FileName,
    vocabulary: FileName | None = None,
    *,
    audio: Audio | None = None,
    blank: int | None = None,
    frame_rate: float | None = None,
    language: str | None = None,
    encoding: str | None = None,
) -> Emissions:
    """Reads what `save_emissions` wrote, or any model's output from a .npy file with its `vocabulary`.

    The latter needs `audio` or `frame_rate`.
    """
    name, vocabulary = os.fspath(file), vocabulary or description_of(file)
    scores = read_scores(name)
    frames, classes = len(scores), scores.shape[1] - 1
    text = read_file(vocabulary, encoding, unless_unicode=True)
    saved = parse_description(text, shown_name(vocabulary), (frames, classes)) or {}
    if not saved:
        tokens = parse_vocabulary(text, shown_name(vocabulary), scores, blank, language)
    elif blank is None or blank % classes == saved["blank"]:
        tokens = Vocabulary(saved["tokens"], saved["blank"], saved["delimiter"])
    else:
        raise SpeechError(f"--blank is {blank}, but {name} was saved with the blank {saved['blank']}")

    frame_rate = frame_rate or saved.get("frame_rate")
    if audio is not None:
        frame_rate, duration = fit_to_audio(name, frames, frame_rate, audio), audio.duration()
        # Copies of a recording in other formats differ by a codec's padding.
        if abs(saved.get("duration", duration) - duration) > 0.25:
            raise SpeechError(
                f"{name} is of {saved['duration']:.3f} s, but {audio.name} lasts {duration:.3f} s"
            )
    elif frame_rate is None:
        raise SpeechError(f"the times of {name} need the audio or a frame rate")
    elif not 0 < 1000 * frames / frame_rate < math.inf:
        raise SpeechError(f"--frame-rate {frame_rate} is too small to give times in milliseconds")
    else:
        duration = saved["duration"] if frame_rate == saved.get("frame_rate") else frames / frame_rate
    scores = scores[: frames_within(duration, frame_rate)]
    source = audio.name if audio else name
    return Emissions(
        scores, tokens, frame_rate, duration, source, saved.get("model"), language or saved.get("language")
    )
