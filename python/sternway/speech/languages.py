"""Language codes, which models and libraries write in different ways."""

from collections.abc import Collection

from sternway.speech.errors import SpeechError, listed, quoted, require


def standard_tag(code: str) -> str:
    """The BCP 47 tag, such as de for deu, or "" if there is none. MMS's suffixes are dropped."""
    langcodes = require("langcodes", "--language")
    try:
        return str(langcodes.standardize_tag(code.split("-script_")[0].split("-dialect_")[0], macro=True))
    except ValueError:
        return ""


def choose_language(wanted: str | None, offered: Collection[str], owner: str) -> str:
    """The code among those `offered` by a multilingual model or vocabulary that `wanted` means."""
    codes = sorted(offered)
    if wanted is None:
        if len(codes) > 1:
            raise SpeechError(f"{owner} is multilingual; give --language, one of {listed(codes, ', ')}")
        return codes[0]
    if wanted in codes:
        return wanted
    language = standard_tag(wanted).split("-")[0]
    matches = [code for code in codes if language and standard_tag(code).split("-")[0] == language]
    if len(matches) != 1:
        raise SpeechError(
            f"{owner} has no language {quoted(wanted)}; it has {listed(matches or codes, ', ')}"
        )
    return matches[0]
