"""Vocabulary files, and which of their tokens is the blank."""

import json
import re
from typing import Any

import numpy as np

from sternway.speech.characters import UNSPACED
from sternway.speech.emissions import Scores
from sternway.speech.errors import SpeechError, quoted, warn
from sternway.speech.languages import choose_language
from sternway.speech.vocabulary import SPECIAL, Vocabulary

BLANK_NAMES = frozenset({"<blank>", "<blk>", "<b>", "<eps>", "<pad>", "[pad]", "[blank]", "<s>"})
# These may be text as well, so they count only at either end of the list.
BARE_BLANK_NAMES = frozenset({"-", "_", "", "ε"})
# Hugging Face tokenizers append <s> and </s> to the classes without listing them in vocab.json.
MOST_UNLISTED = 2
FEWEST_LETTERS = 20
# fairseq puts these before the tokens of its dictionaries.
FAIRSEQ_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
# Kaldi and k2 list these after the classes, for building graphs.
DISAMBIGUATION = re.compile(r"#\d+")
TOKEN_AND_NUMBER = re.compile(r"[ \t]*([^ \t]*)[ \t]+([-+]?[0-9]{1,18}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)\s*")


def unwrap_json(content: Any, name: str, language: str | None) -> Any:
    """The tokens in a tokenizer.json or an alphabet.json, or those of one language in MMS's vocab.json."""
    if isinstance(content, dict) and isinstance(content.get("labels"), list):
        return content["labels"]
    if isinstance(content, dict) and isinstance(model := content.get("model"), dict) and "vocab" in model:
        listed = model["vocab"]
        if isinstance(listed, list):
            return [entry[0] if isinstance(entry, list) and entry else None for entry in listed]
        return listed
    if isinstance(content, dict) and content and all(isinstance(part, dict) for part in content.values()):
        return content[choose_language(language, content, name)]
    return content


def parse_json(text: str, name: str, language: str | None) -> dict[int, str]:
    try:
        content = unwrap_json(json.loads(text), name, language)
    except (ValueError, RecursionError) as error:
        raise SpeechError(f"{name} is not valid JSON: {error}") from error
    if isinstance(content, list) and all(isinstance(token, str) for token in content):
        return dict(enumerate(content))
    if not isinstance(content, dict):
        raise SpeechError(f"{name} must map each token to its class, as a Hugging Face vocab.json does")
    tokens: dict[int, str] = {}
    # Letters come first, since a special token that was added later may share the class of one.
    for token, value in sorted(content.items(), key=lambda item: bool(SPECIAL.fullmatch(item[0]))):
        if not (whole := re.fullmatch(r"([0-9]{1,18})(\.0)?", str(value))):
            raise SpeechError(
                f"{name} maps '{quoted(token)}' to {quoted(repr(value))}, but a class is an integer from 0"
            )
        index = int(whole[1])
        if tokens.setdefault(index, token) != token and not SPECIAL.fullmatch(token):
            raise SpeechError(
                f"{name} gives class {index} to both '{quoted(tokens[index])}' and '{quoted(token)}'"
            )
    return tokens


def order_numbered(tokens: list[str], numbers: list[float], name: str, classes: int) -> list[str]:
    """The number after each token is its class, or else a score or a count, and the lines are in order."""
    if sorted(numbers) in (list(range(len(tokens))), list(range(1, len(tokens) + 1))):
        return [token for _, token in sorted(zip(numbers, tokens, strict=True))]
    are_whole = all(number.is_integer() and number >= 0 for number in numbers)
    are_counts = are_whole and numbers == sorted(numbers, reverse=True)
    if are_whole and not are_counts and max(numbers) <= classes:
        raise SpeechError(f"{name} numbers its tokens, but repeats or leaves out some of the classes")
    is_fairseq = are_counts and len(tokens) + len(FAIRSEQ_TOKENS) == classes
    return FAIRSEQ_TOKENS + tokens if is_fairseq else tokens


def parse_lines(text: str, name: str, classes: int) -> list[str]:
    lines = text.removesuffix("\n").split("\n")
    filled = [line for line in lines if line.strip()]
    numbered = [match for line in filled if (match := TOKEN_AND_NUMBER.fullmatch(line[:1000]))]
    if len(numbered) == len(filled) and any(match[1] for match in numbered):
        numbered = [m for m in numbered if not (DISAMBIGUATION.fullmatch(m[1]) and float(m[2]) >= classes)]
        tokens = [match[1] or " " for match in numbered]
        return order_numbered(tokens, [float(match[2]) for match in numbered], name, classes)

    # One empty line, and then a line of spaces, is a token only if the classes need it.
    if len(lines) != classes or lines.count("") > 1:
        lines = [line for line in lines if line]
    if len(lines) > classes:
        lines = filled
    for line in lines:
        if len(line.split()) > 1:
            raise SpeechError(f"{name} must have one token per line, but has the line '{quoted(line)}'")
    return [line.strip() or (" " if line else "") for line in lines]


def with_delimiter(tokens: list[str], blank: int, name: str) -> Vocabulary:
    """An alphabet needs a token between words. Where it has none of the usual ones, that is an underscore."""
    vocabulary = Vocabulary(tokens, blank)
    if vocabulary.has_spaces:
        return vocabulary
    texts = [piece.decode(errors="replace") for piece in vocabulary.pieces]
    letters = sum(len(text) == 1 and text.isalpha() for text in texts)
    is_alphabet = letters >= max(FEWEST_LETTERS, 0.6 * len(texts)) and not UNSPACED.search("".join(texts))
    if not is_alphabet:
        return vocabulary
    if "_" in texts:
        return Vocabulary(tokens, blank, delimiter="_")
    warn(f"no token of {name} is known to stand between words; if one does, rename it to |")
    return vocabulary


def parse_vocabulary(
    text: str, name: str, scores: Scores, blank: int | None, language: str | None
) -> Vocabulary:
    """The vocabulary of `scores`, which are those of `Emissions`."""
    frames, classes = len(scores), scores.shape[1] - 1
    if not text.strip():
        raise SpeechError(f"{name} holds no tokens")
    if blank is not None and not -classes <= blank < classes:
        raise SpeechError(f"--blank is {blank}, but the emissions have {classes} classes")
    is_json = name.lower().endswith(".json") or re.match(r'\s*[{[]\s*"[^\n]', text)
    listed = (
        parse_json(text, name, language) if is_json else dict(enumerate(parse_lines(text, name, classes)))
    )
    wins = np.bincount(scores.argmax(axis=1), minlength=classes)
    count = max(listed, default=-1) + 1
    named = sorted(index for index, token in listed.items() if token.lower() in BLANK_NAMES)

    # PaddleOCR lists neither the blank, which is its first class, nor the space, which is its last.
    lacks_two = not is_json and not named and count == classes - 2
    if lacks_two and (blank == 0 or (blank is None and wins[0] >= wins[-1] and wins[0] > 0)):
        return Vocabulary(["", *listed.values(), " "], 0, delimiter=" ")

    if count > classes or classes - len(listed) > (MOST_UNLISTED if is_json else 1):
        hint = "; they must be [frames, classes]" if count == frames else ""
        raise SpeechError(f"{name} has {count} tokens, but the emissions have {classes} classes{hint}")
    tokens = [listed.get(index, "") for index in range(count)]
    omits_blank = count == classes - 1 and not (is_json and named)
    if blank is None:
        # Of the classes that could be the blank, it is the one that wins most frames.
        if omits_blank:
            candidates = [classes - 1, 0]
        else:
            # <s> is the blank only in fairseq's models, where it is heard.
            candidates = [index for index in named if wins[index]] or [
                *(index for index in named if tokens[index].lower() != "<s>"),
                *(index for index in (0, count - 1) if tokens[index] in BARE_BLANK_NAMES),
            ]
        if not candidates:
            raise SpeechError(f"no token of {name} is named as the blank; give its class with --blank")
        blank = max(candidates, key=lambda index: int(wins[index]))
        if omits_blank and blank in named:
            raise SpeechError(f"{name} has {count} tokens, but the emissions have {classes} classes")
    blank %= classes
    if omits_blank and blank not in named:
        tokens.insert(blank, "")
    return with_delimiter(tokens + [""] * (classes - len(tokens)), blank, name)
