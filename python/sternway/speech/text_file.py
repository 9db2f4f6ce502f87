"""The contents of text files, in the encoding that chardet finds."""

import re

from sternway.speech.errors import SpeechError, require, warn
from sternway.speech.inputs import FileName, open_input, shown_name

LARGEST_BYTES = 16 << 20
# Another encoding is as plausible if chardet gives it this share of the best one's confidence, less a margin.
RIVAL_SHARE, RIVAL_MARGIN = 0.8, 0.005
# The commonest of the old encodings, which wins a tie.
WESTERN = "Windows-1252"
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def plausible_encodings(data: bytes) -> list[str]:
    """The likeliest first. There are none if the data is not text."""
    chardet = require("chardet", "reading text")
    # Colour codes, and the Ctrl-Z that ends a DOS file, would make a short text look binary.
    guesses = chardet.detect_all(
        re.sub(TERMINAL_COLOUR.pattern.encode(), b"", data).rstrip(b"\x1a"),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        max_bytes=LARGEST_BYTES,
    )
    least = RIVAL_SHARE * guesses[0]["confidence"] - RIVAL_MARGIN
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


def decode_as_detected(data: bytes, encodings: list[str], name: str) -> str:
    """Says so if the plausible `encodings` leave doubt about the text."""
    encoding = WESTERN if WESTERN in encodings else encodings[0]
    text = decode(data, encoding, name)
    # Bytes that are UTF-8 but for a few are a joined or damaged file, which any one encoding garbles.
    as_utf8 = data.decode(errors="replace")
    if len(text) == len(data) and len(data) - len(as_utf8) > as_utf8.count("\ufffd") > 0:
        line = as_utf8.count("\n", 0, as_utf8.index("\ufffd")) + 1
        raise SpeechError(f"{name} is in UTF-8, but line {line} is not; correct that, or give --encoding")
    if rival := next((other for other in encodings if data.decode(other, "replace") != text), None):
        if encoding != WESTERN:
            raise SpeechError(f"{name} may be in {encoding}, {rival} or another encoding; give --encoding")
        warn(f"{name} was read as {encoding}, but may be in {rival}; give --encoding to be sure")
    return text


def read_file(file: FileName, encoding: str | None = None, *, unless_unicode: bool = False) -> str:
    """The contents, with newlines as \\n. `unless_unicode` keeps `encoding` from a file that is in UTF."""
    name = shown_name(file)
    with open_input(file) as source:
        data = b""
        while len(data) <= LARGEST_BYTES and (more := source.read(1 << 20)):
            data += more
    if len(data) > LARGEST_BYTES:
        raise SpeechError(f"{name} is too long: the limit is {LARGEST_BYTES >> 20} MiB")

    found = plausible_encodings(data) if encoding is None or unless_unicode else []
    is_unicode = bool(found) and (found[0].lower().startswith("utf") or data.isascii())
    if encoding is not None and not is_unicode:
        text = decode(data, encoding, name)
    else:
        text = decode_as_detected(data, found, name) if found else "\0"
    if "\0" in text or text.startswith("{\\rtf"):
        raise SpeechError(f"{name} is not plain text; if it is, give its --encoding")
    # Files that were joined have byte-order marks in the middle.
    return re.sub(r"\r\r?\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")
