"""The tags of HTML and WebVTT, which also turn up in SubRip files and in plain text."""

import re

NAMES = "[bcisuv]|big|center|del|div|em|font|ins|mark|ruby|small|span|strike|strong|su[bp]"
LINE_BREAK = re.compile(r"<br ?/?>|</?p>", re.IGNORECASE)
# A tag with no space in it, so that it lies within one word. One of an unknown name may be a stage direction.
BARE_TAG = re.compile(
    rf"{LINE_BREAK.pattern}|</[a-z][\w:.-]{{0,40}}>|<(?:{NAMES})(?:\.[\w.-]{{1,80}})?/?>", re.IGNORECASE
)
# Also one with attributes, or with WebVTT's name of a speaker or a language.
ANY_TAG = re.compile(
    rf"{BARE_TAG.pattern}"
    r"|<(?:(?:v|lang)(?:\.[\w.-]{1,80})? |[a-z]\w{0,40} [\w:-]{1,40} ?=)[^<>\n]{0,200}>",
    re.IGNORECASE,
)
