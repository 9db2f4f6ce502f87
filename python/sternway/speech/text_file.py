"""The contents of text files, in the encoding that chardet finds."""

import re

from sternway.speech.errors import SpeechError, require, warn
from sternway.speech.inputs import FileName, open_input, shown_name

LARGEST_BYTES = 16 << 20
# Another encoding is as plausible if chardet gives it this share of the best one's confidence.
RIVAL_SHARE = 0.8


def plausible_encodings(data: bytes) -> list[str]:
    """The likeliest first. There are none if the data is not text."""
    chardet = require("chardet", "reading text")
    # DOS ends a file with Ctrl-Z.
    guesses = chardet.detect_all(
        data.rstrip(b"\x1a"),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        max_bytes=LARGEST_BYTES,
    )
    least = RIVAL_SHARE * guesses[0]["confidence"]
    return [guess["encoding"] for guess in guesses if guess["encoding"] and guess["confidence"] >= least]


def decode(data: bytes, encoding: str, name: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError as error:
        raise SpeechError(f"{encoding} is not the name of an encoding") from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise SpeechError(
            f"{name} is not plain text in {encoding}: see line {line}, or give --encoding"
        ) from error


def read_file(file: FileName, encoding: str | None = None, *, unless_unicode: bool = False) -> str:
    """The contents, with newlines as \\n. `unless_unicode` keeps `encoding` from a file that is in UTF."""
    name = shown_name(file)
    with open_input(file) as source:
        data = source.read(LARGEST_BYTES + 1)
    if len(data) > LARGEST_BYTES:
        raise SpeechError(f"{name} is too long: the limit is {LARGEST_BYTES >> 20} MiB")

    found = plausible_encodings(data) if encoding is None or unless_unicode else []
    is_unicode = bool(found) and (found[0].lower().startswith("utf") or data.isascii())
    encodings = found if encoding is None or is_unicode else [encoding]
    text = decode(data, encodings[0], name) if encodings else "\0"
    if "\0" in text or text.startswith("{\\rtf"):
        raise SpeechError(f"{name} is not plain text; if it is, give its --encoding")
    if rival := next((other for other in encodings[1:] if data.decode(other, "replace") != text), None):
        warn(f"{name} was read as {encodings[0]}, but may be {rival} or another; give --encoding to be sure")
    # Files that were joined have byte-order marks in the middle.
    return re.sub(r"\r\r?\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a")
