"""The contents of text files, however they were saved."""

import json
import re
import sys
from pathlib import Path

from sternway._cli.messages import Failure, file_errors

STRAY_BYTE = re.compile("[\udc80-\udcff]")


def decode_mixed(data: bytes) -> str:
    """Windows-1252, or UTF-8 with some bytes of that in it, as in a file joined from both."""
    text = data.decode("utf-8", errors="surrogateescape")
    strays = STRAY_BYTE.findall(text)
    # A little Windows-1252 reads as UTF-8 by chance, such as a capital with an accent before a curly quote.
    if 2 * len(strays) >= sum(not character.isascii() for character in text):
        return data.decode("cp1252", errors="replace")
    return STRAY_BYTE.sub(lambda stray: bytes([ord(stray[0]) & 0xFF]).decode("cp1252", "replace"), text)


def read_text(name: str) -> str:
    """The contents of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with newlines as \\n."""
    with file_errors("read", name):
        data = sys.stdin.buffer.read() if name == "-" and sys.stdin else Path(name).read_bytes()
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = decode_mixed(data) if encoding in ("utf-8", "utf-8-sig") else "\0"
    if "\0" in text or text.startswith(("{\\rtf", "%PDF-")):
        raise Failure(f"{name} is not plain text in UTF-8, UTF-16 or Windows-1252")
    # Files that were joined have byte-order marks in the middle, and DOS ends a file with Ctrl-Z.
    return re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")
