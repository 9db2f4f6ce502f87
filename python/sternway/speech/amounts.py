"""How English says the signs around a number, which unicode-rbnf leaves out."""

import re
from itertools import product

# These follow the number, wherever they are written.
UNITS = {
    "%": ["percent", "per cent"],
    "$": ["dollars", "dollar"],
    "£": ["pounds", "pound"],
    "€": ["euros", "euro"],
    "°C": ["degrees celsius", "degrees", "degrees centigrade"],
    "°F": ["degrees fahrenheit", "degrees"],
    "°": ["degrees", "degree"],
}
UNIT = re.compile("|".join(map(re.escape, UNITS)))
HUNDREDTHS = {"$": "cents", "£": "pence", "€": "cents"}
PRICE = re.compile(r"\W*([$£€])([\d,]+)\.(\d\d)\W*")
SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "tn": "trillion"}
SHORT_SCALE = re.compile(rf"(?<=\d)({'|'.join(SCALES)})\b", re.IGNORECASE)
MINUS = re.compile(r"(?<!\w)[-\u2212](?=\d)")
BETWEEN_NUMBERS = re.compile(r"(?<=\d)[-\u2013:](?=\d)")


def prices(word: str) -> list[str]:
    """$5.50 as dollars and cents."""
    if not (price := PRICE.fullmatch(word)):
        return []
    sign, whole, hundredths = price.groups()
    unit, cents = UNITS[sign][whole == "1"], f"{int(hundredths)} {HUNDREDTHS[sign]}"
    if hundredths == "00":
        return [f"{whole} {unit}"]
    if whole == "0":
        return [cents]
    return [f"{whole} {unit} and {cents}", f"{whole} {unit} {cents}", f"{whole} {unit} {hundredths}"]


def amounts_in_english(word: str, before: str) -> list[str]:
    """The word with its signs in letters and its numbers still in digits, in each likely way."""
    if word.rstrip(".,;:!?)").lower() in SCALES.values():
        # In "$2 million" the currency comes last.
        return [f"{word} {unit}" for sign in HUNDREDTHS if sign in before for unit in UNITS[sign]]
    signs = UNIT.findall(word)
    bare = UNIT.sub("", word)
    numbers = [
        bare,
        *(MINUS.sub(f"{name} ", bare) for name in ("minus", "negative")),
        BETWEEN_NUMBERS.sub(" to ", bare),
        SHORT_SCALE.sub(lambda scale: f" {SCALES[scale[0].lower()]}", bare),
    ]
    units = [*UNITS[signs[-1]], *[""] * (signs[-1] in HUNDREDTHS)] if signs else [""]
    return prices(word) + [
        f"{number} {unit}".strip() for number, unit in product(dict.fromkeys(numbers), units)
    ]
