"""The ways in which a word with digits may be said, by unicode-rbnf."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, product, zip_longest
from typing import Any

from sternway.speech.amounts import amounts_in_english
from sternway.speech.errors import require
from sternway.speech.languages import standard_tag

NUMBER = re.compile(r"(\d+(?:[.,'\u2019]\d+)*)")
GROUPED = re.compile(r"(\d{1,3}(?:([.,'\u2019])\d{3})(?:\2\d{3})*|\d+)(?:(?!\2)[.,](\d+))?")
ORDINAL_SUFFIX = re.compile(
    r"(?<=\d)(?:st|nd|rd|th|er|re|[eè]me|e|te[nrs]?|de|\.?[ºª]|-\w{1,2})(?!\w)", re.IGNORECASE
)
LONGEST_WORD = 40
# The library counts in floats, which are exact up to here.
MOST_DIGITS = 15
MOST_READINGS = 48


@cache
def engine_for(language: str) -> Any:
    """None if the library does not know the language."""
    engines = require("unicode_rbnf", "aligning numbers").RbnfEngine
    tag = standard_tag(language)
    known = [
        name
        for name in (tag.replace("-", "_"), tag.split("-")[0])
        if name in engines.get_supported_languages()
    ]
    return engines.for_language(known[0]) if known else None


def spelled_out(engine: Any, number: int | str, *, ordinal: bool = False) -> Iterator[str]:
    """In every gender and case of the language, and as a year."""
    for name, rules in engine.rulesets.items():
        if name.startswith("spellout") and not rules.is_private and ("ordinal" in name) == ordinal:
            # The library raises errors of many types for numbers that a rule set does not cover.
            with suppress(Exception):
                yield engine.format_number(number, ruleset_names=[name]).text


def number_readings(engine: Any, written: str) -> list[str]:
    """Of digits and their separators. 1.500 may be a fraction or thousands, so it is read as both."""
    whole: list[int] = []
    readings: list[str] = []
    parts = re.split(r"\D", written)
    if sum(map(len, parts)) <= MOST_DIGITS:
        if grouped := GROUPED.fullmatch(written):
            digits = re.sub(r"\D", "", grouped[1])
            whole += [] if grouped[3] else [int(digits)]
            readings += spelled_out(engine, f"{digits}.{grouped[3]}" if grouped[3] else int(digits))
        if len(parts) == 2:
            readings += spelled_out(engine, ".".join(parts))
        if len(parts) > 1:
            readings.append(" ".join(next(spelled_out(engine, int(part)), "") for part in parts))
    readings.append(" ".join(next(spelled_out(engine, int(digit)), "") for digit in "".join(parts)))
    # Dates are often written as cardinals and said as ordinals.
    readings += [text for number in whole for text in spelled_out(engine, number, ordinal=True)]
    if engine.language.startswith("en"):
        readings += [re.sub(r"^one (?=hundred|thousand|\w+illion)", "a ", text) for text in readings]
        readings += [text.replace("zero", "oh") for text in readings]
        readings += ["o'clock", " "] if written == "00" else []
    return list(dict.fromkeys(filter(None, readings)))


def say_numbers(word: str, language: str, before: str) -> list[str]:
    """The word with its numbers and units in letters, in each likely way. Empty if the language is not known.

    `before` is the word before it.
    """
    has_number = NUMBER.search(word) or NUMBER.search(before[-LONGEST_WORD:])
    if len(word) > LONGEST_WORD or not has_number or (engine := engine_for(language)) is None:
        return []
    word = re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), word)
    is_english = engine.language.startswith("en")
    forms = amounts_in_english(word, before) if is_english else [word]

    by_form = []
    for form in dict.fromkeys([*(ORDINAL_SUFFIX.sub("", each) for each in forms), *forms]):
        pieces = NUMBER.split(form)
        choices = [number_readings(engine, piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        by_form.append([" ".join(choice) for choice in islice(product(*choices), MOST_READINGS)])
    # The likeliest reading of each form comes before any form's second.
    said = [text for texts in zip_longest(*by_form) for text in texts if text not in (None, word)]
    if is_english:
        # Decades, such as 1990s.
        said = [re.sub(r"(y?) ['\u2019]?s\b", lambda end: "ies" if end[1] else "s", text) for text in said]
    return said[:MOST_READINGS]
