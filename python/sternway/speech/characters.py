"""Which characters are said, and where a script without spaces may be broken."""

import re
import unicodedata
from functools import cache

# Besides digits and currency signs.
SPOKEN_SIGNS = frozenset("&%@#+=§°±÷‰℃℉№\N{MULTIPLICATION SIGN}")
# Thai, Lao, Burmese, Khmer, kana and Han.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)
# Small kana and some Thai and Lao vowels complete the syllable before them.
CLOSES_SYLLABLE = frozenset("ぁぃぅぇぉゃゅょっァィゥェォャュョッ\u0e30\u0e32\u0e33\u0eb0\u0eb2\u0eb3")
# Thai and Lao vowels that are written first, and the Burmese and Khmer signs that stack consonants.
OPENS_SYLLABLE = frozenset("\u0e40\u0e41\u0e42\u0e43\u0e44\u0ec0\u0ec1\u0ec2\u0ec3\u0ec4\u1039\u17d2")


@cache
def is_spoken(character: str) -> bool:
    """False for punctuation and typography: footnote marks, modifier letters, fillers and lone accents."""
    category = unicodedata.category(character)
    if category == "No":
        return unicodedata.decomposition(character).startswith("<fraction>")
    if category == "Lo":
        is_filler = "FILLER" in unicodedata.name(character, "")
        return not is_filler and unicodedata.normalize("NFKD", character)[0] not in " \N{ARABIC TATWEEL}"
    return category in ("Lu", "Ll", "Lt", "Nd", "Nl", "Sc") or character in SPOKEN_SIGNS


def may_break(before: str, after: str) -> bool:
    """Whether a word may start between two characters that have no space between them."""
    if not (UNSPACED.match(before) or UNSPACED.match(after)):
        return False
    opens = before in OPENS_SYLLABLE or unicodedata.category(before) in ("Ps", "Pi")
    return not opens and is_spoken(after) and after not in CLOSES_SYLLABLE
