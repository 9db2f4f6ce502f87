"""Aligning and transcribing recordings, as the `sternway` command does. It needs the `speech` extra.

The names here are public; the modules that define them are not.
"""

from sternway.speech.aligner import Aligner
from sternway.speech.audio import Audio
from sternway.speech.corpus import Recording, find_recordings
from sternway.speech.emissions import Emissions
from sternway.speech.emissions_file import load_emissions, save_emissions
from sternway.speech.errors import SpeechError, SpeechWarning
from sternway.speech.formats import render, save
from sternway.speech.model import DEFAULT_MODEL, Model
from sternway.speech.text import Text, read_text
from sternway.speech.transcriber import Transcriber
from sternway.speech.transcript import Token, Transcript, Word

__all__ = [
    "DEFAULT_MODEL",
    "Aligner",
    "Audio",
    "Emissions",
    "Model",
    "Recording",
    "SpeechError",
    "SpeechWarning",
    "Text",
    "Token",
    "Transcriber",
    "Transcript",
    "Word",
    "find_recordings",
    "load_emissions",
    "read_text",
    "render",
    "save",
    "save_emissions",
]
