"""The recordings in a folder, and their texts."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sternway.speech.errors import SpeechError, file_errors
from sternway.speech.inputs import FileName

AUDIO_SUFFIX = re.compile(
    r"\.(3gp|aac|ac3|aif[cf]?|amr|ape|au|avi|caf|flac|flv|m2?ts|m4[abv]|mk[av]|mov|mp[234]|mpe?g|og[agv]|opus"
    r"|rf64|sph|spx|ts|w64|wave?|web[am]|wm[av]|wv)",
    re.IGNORECASE,
)
# In order of preference.
TEXT_SUFFIXES = (".txt", ".lab", ".srt", ".vtt", ".ass", ".ssa", ".ttml", ".smi", ".json")


@dataclass(frozen=True)
class Recording:
    """`stem` is the path of `audio` within its folder, without the suffix."""

    stem: str
    audio: Path
    text: Path | None


def files_by_stem(folder: FileName) -> dict[str, list[Path]]:
    """Subfolders count, but hidden files and folders do not."""

    def fail(error: OSError) -> None:
        raise error

    found = defaultdict(list)
    with file_errors("read", folder):
        for parent, folders, names in os.walk(folder, onerror=fail):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for file in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                found[str(file.relative_to(folder).with_name(file.stem))].append(file)
    return found


def find_recordings(folder: FileName, texts: FileName | None = None) -> list[Recording]:
    """Each audio or video file in a folder, in order, with the text of the same stem there or in `texts`."""
    files = files_by_stem(folder)
    text_files = files if texts is None else files_by_stem(texts)
    recordings = []
    for stem in sorted(files):
        by_suffix = {file.suffix.lower(): file for file in text_files.get(stem, ())}
        text = next((by_suffix[suffix] for suffix in TEXT_SUFFIXES if suffix in by_suffix), None)
        recordings += [
            Recording(stem, file, text) for file in files[stem] if AUDIO_SUFFIX.fullmatch(file.suffix)
        ]
    if not recordings:
        raise SpeechError(f"{folder} holds no audio or video files")
    return recordings
