"""The files in which Hugging Face's models, and pyctcdecode, keep a decoder.

alphabet.json                  {"labels": [...], "is_bpe": false}
language_model/attrs.json      alpha, beta, unk_score_offset, score_boundary
language_model/unigrams.txt    a word per line; may be empty
language_model/NAME            .arpa, .bin or .binary
"""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from sternway import _core
from sternway._ngram_model import KENLM_SIGNATURE, NgramModel, decompressed

ALPHABET = "alphabet.json"
LANGUAGE_MODEL = "language_model"
WEIGHTS = "attrs.json"
UNIGRAMS = "unigrams.txt"
WEIGHT_NAMES = ("alpha", "beta", "unk_score_offset", "score_boundary")
MODEL_SUFFIXES = (".arpa", ".bin", ".binary")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")


class SavedModel(NamedTuple):
    model: NgramModel
    unigrams: list[str] | None
    weights: dict[str, Any]


def read_object(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except ValueError as error:
        raise _core.ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(contents, dict):
        raise _core.ValueError(f"{path} must hold a JSON object")
    return contents


def read_alphabet(folder: Path) -> tuple[list[str], bool]:
    """The labels, and whether they are subwords."""
    contents = read_object(folder / ALPHABET)
    labels = contents.get("labels")
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise _core.ValueError(f'{folder / ALPHABET} must have a list of strings under "labels"')
    return labels, bool(contents.get("is_bpe"))


def read_unigrams(path: Path, encoding: str | None) -> list[str] | None:
    try:
        text = path.read_text(encoding or "utf-8") if path.exists() else ""
    except UnicodeError as error:
        raise _core.ValueError(f"{path} is not {encoding or 'UTF-8'} text: {error}") from None
    return text.removeprefix("\ufeff").split("\n") if text.strip("\ufeff \t\n") else None


def read_model(folder: Path, encoding: str | None = None) -> SavedModel:
    """`folder` is `language_model` itself."""
    files = sorted(
        path.name
        for path in folder.iterdir()
        if path.suffix in MODEL_SUFFIXES + COMPRESSED_SUFFIXES and not path.name.startswith(".")
    )
    if len(files) != 1:
        raise _core.ValueError(
            f"{folder} must hold one .arpa, .bin or .binary file, but has {files or 'none'}"
        )
    weights = read_object(folder / WEIGHTS)
    if set(weights) - set(WEIGHT_NAMES) or not all(
        isinstance(value, int | float) for value in weights.values()
    ):
        raise _core.ValueError(
            f"{folder / WEIGHTS} must give values to {', '.join(WEIGHT_NAMES)}, not {weights}"
        )
    unigrams = read_unigrams(folder / UNIGRAMS, encoding)
    return SavedModel(NgramModel(folder / files[0]), unigrams, weights)


def write_alphabet(folder: Path, labels: list[str], is_bpe: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ALPHABET).write_text(json.dumps({"labels": labels, "is_bpe": is_bpe}))


def write_model(folder: Path, saved: SavedModel, encoding: str | None = None) -> None:
    """Fills `language_model` so that pyctcdecode reads it too. It may be where the model came from."""
    source = Path(saved.model.path)
    with source.open("rb") as file:
        suffix = ".bin" if file.peek().startswith(KENLM_SIGNATURE) else ".arpa"
        name = Path(source.stem if source.suffix in COMPRESSED_SUFFIXES else source.name)
        target = folder / (name if name.suffix in MODEL_SUFFIXES else f"{name}{suffix}")
        folder.mkdir(parents=True, exist_ok=True)
        others = [path for path in folder.iterdir() if path.suffix in MODEL_SUFFIXES and path != target]
        if others:
            raise FileExistsError(f"{folder} can hold one model, and already has {others[0].name}")
        # A rename leaves the old file whole for any process that has it mapped.
        partial = target.with_name(f".{target.name}.partial")
        with decompressed(file) as contents, partial.open("wb") as copy:
            shutil.copyfileobj(contents, copy)
        partial.replace(target)
    words = saved.unigrams or saved.model.words()
    lines = sorted({word for word in words if word and word != "<unk>"})
    (folder / UNIGRAMS).write_text("".join(f"{word}\n" for word in lines), encoding or "utf-8")
    (folder / WEIGHTS).write_text(json.dumps(saved.weights))
