"""Vocabulary files, and which of their tokens is the blank."""

import json
import re

import numpy as np
from numpy.typing import NDArray

from sternway._cli.messages import Failure
from sternway._cli.text_file import read_text
from sternway._cli.vocabulary import Vocabulary

BLANK_NAMES = frozenset({"<blank>", "<blk>", "<b>", "<eps>", "<pad>", "[pad]", "[blank]", "<s>"})
# These may be text as well, so they count only at either end of the list.
BARE_BLANK_NAMES = frozenset({"-", "_", "", "ε"})
# Hugging Face tokenizers append <s> and </s> to the classes without listing them in vocab.json.
MOST_UNLISTED = 2


def parse_json(text: str, name: str) -> dict[int, str]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Failure(f"{name} is not valid JSON: {error}") from error
    if isinstance(content, list) and all(isinstance(token, str) for token in content):
        return dict(enumerate(content))
    if not isinstance(content, dict):
        raise Failure(f"{name} must map each token to its class, as a Hugging Face vocab.json does")
    tokens: dict[int, str] = {}
    for token, index in content.items():
        if type(index) is not int or index < 0:
            raise Failure(f"{name} maps {token!r} to {index!r:.30}, but a class is a whole number from 0")
        if tokens.setdefault(index, token) != token:
            raise Failure(f"{name} gives class {index} to both {tokens[index]!r} and {token!r}")
    return tokens


def parse_lines(text: str, name: str, classes: int) -> dict[int, str]:
    lines = text.removesuffix("\n").split("\n")
    # An empty line, and then a line of spaces, is a token only if the classes need it.
    if len(lines) != classes:
        lines = [line for line in lines if line]
    if len(lines) > classes:
        lines = [line for line in lines if line.strip()]

    numbered = [re.fullmatch(r"\s*(\S*)\s+([0-9]+)\s*", line) for line in lines]
    by_class = {int(match[2]): match[1] or " " for match in numbered if match}
    if sorted(by_class) == list(range(len(lines))):
        return by_class
    for line in lines:
        if len(line.split()) > 1:
            raise Failure(f"{name} must have one token per line, but has the line {line[:40]!r}")
    return {index: line.strip() or (" " if line else "") for index, line in enumerate(lines)}


def read_vocabulary(name: str, scores: NDArray[np.floating], blank: int | None) -> Vocabulary:
    """The vocabulary of `scores`, which are [frames, classes]."""
    frames, classes = scores.shape
    text = read_text(name)
    if not text.strip():
        raise Failure(f"{name} holds no tokens")
    is_json = name.lower().endswith(".json") or re.match(r'\s*[{[]\s*"[^\n]', text)
    listed = parse_json(text, name) if is_json else parse_lines(text, name, classes)

    count = max(listed, default=-1) + 1
    if count > classes or classes - len(listed) > (MOST_UNLISTED if is_json else 1):
        hint = "; they must be [frames, classes]" if count == frames else ""
        raise Failure(f"{name} has {count} tokens, but the emissions have {classes} classes{hint}")
    if blank is not None and not -classes <= blank < classes:
        raise Failure(f"--blank is {blank}, but the emissions have {classes} classes")

    tokens = [listed.get(index, "") for index in range(count)]
    named = [index for index, token in enumerate(tokens) if token.lower() in BLANK_NAMES]
    omits_blank = count == classes - 1 and not (is_json and named)
    if blank is None:
        # Of the classes that could be the blank, it is the one that wins most frames.
        if omits_blank:
            candidates = [classes - 1, 0]
        else:
            candidates = named or [index for index in (0, count - 1) if tokens[index] in BARE_BLANK_NAMES]
        if not candidates:
            raise Failure(f"no token of {name} is named as the blank; give its class with --blank")
        wins = np.bincount(scores.argmax(axis=1), minlength=classes)
        blank = max(candidates, key=lambda index: int(wins[index]))
        if omits_blank and blank in named:
            raise Failure(f"{name} has {count} tokens, but the emissions have {classes} classes")
    blank %= classes
    if omits_blank and blank not in named:
        tokens.insert(blank, "")
    return Vocabulary(tokens + [""] * (classes - len(tokens)), blank)
