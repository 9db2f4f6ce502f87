"""The recordings in a folder, and their texts."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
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
TEXT_SUFFIXES = (".txt", ".lab", ".srt", ".vtt", ".ass", ".ssa", ".sbv", ".ttml", ".dfxp", ".smi", ".json")
# Downloaders and players name subtitles like film.en.srt and film.pt-BR.srt.
STEM_AND_LANGUAGE = re.compile(r"(.+)\.[a-z]{2,3}(?:-\w{2,8})*")


@dataclass(frozen=True)
class Recording:
    """`stem` is the path of `audio` within its folder, without the suffix."""

    stem: str
    audio: Path
    text: Path | None


def files_by_stem(folder: FileName) -> dict[str, list[Path]]:
    """Subfolders count, linked ones too, but hidden files and folders do not."""

    def fail(error: OSError) -> None:
        raise error

    def leads_back(link: Path) -> bool:
        """Whether it is a link to a folder that the walk is already inside."""
        return link.is_symlink() and any(
            above.resolve().is_relative_to(link.resolve())
            for above in link.parents
            if above.is_relative_to(folder)
        )

    found = defaultdict(list)
    with file_errors("read", folder):
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            folders[:] = [
                name for name in folders if not (name.startswith(".") or leads_back(Path(parent, name)))
            ]
            for file in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                found[str(file.relative_to(folder).with_name(file.stem))].append(file)
    return found


def preferred_text(files: Iterable[Path]) -> Path | None:
    by_suffix = {file.suffix.lower(): file for file in files}
    return next((by_suffix[suffix] for suffix in TEXT_SUFFIXES if suffix in by_suffix), None)


def find_recordings(folder: FileName, texts: FileName | None = None) -> list[Recording]:
    """Each audio or video file in a folder, in order, with the text of the same stem there or in `texts`."""
    files = files_by_stem(folder)
    audio = {stem: [file for file in files[stem] if AUDIO_SUFFIX.fullmatch(file.suffix)] for stem in files}
    text_files = files if texts is None else files_by_stem(texts)
    text_of = {stem: text for stem, each in text_files.items() if (text := preferred_text(each))}
    by_language = defaultdict(list)
    for stem, text in text_of.items():
        if (tagged := STEM_AND_LANGUAGE.fullmatch(stem)) and not audio.get(stem):
            by_language[tagged[1]].append(text)
    # Of several languages, any could be the one that is spoken.
    text_of = {stem: each[0] for stem, each in by_language.items() if len(each) == 1} | text_of
    recordings = [Recording(stem, file, text_of.get(stem)) for stem in sorted(audio) for file in audio[stem]]
    if not recordings:
        raise SpeechError(f"{folder} holds no audio or video files")
    return recordings
