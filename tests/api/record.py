"""Brings the .txt files beside this one up to date. Each of their lines is a promise to programs.

A line comes in when the docs show its name. It goes only when it no longer holds and CHANGELOG.md names it in
backticks, under a "### Breaking changes" heading of the newest release. Edit a line by hand only for a change
that no program can notice.
"""

import re
import sys
from pathlib import Path

from command_names import command_names
from header_names import c_names, cpp_names
from python_names import python_names

ROOT = Path(__file__).resolve().parents[2]
READERS = {"c": c_names, "command": command_names, "cpp": cpp_names, "python": python_names}
PAGES = ("README.md", "docs/*.md", "examples/*/README.md", "plugins/*/README.md")
NAME = re.compile(r"(?:(?<!\w)--?[a-z][\w-]*)|[A-Za-z_]\w*")


def names_in_code(markdown: str) -> set[str]:
    return {
        name for _, code in re.findall(r"(`+)(.+?)\1", markdown, re.DOTALL) for name in NAME.findall(code)
    }


def subject(line: str) -> set[str]:
    """The names that a line is about: a function or type, or a member and its owner."""
    path = re.match(r"(?:#define (\w+)|(?:::|[^:(=])*)", line)
    names = NAME.findall(path[1] or path[0]) + re.findall(r": field \d+ is [^=]*?(\w+)(?: =|$)", line)
    return {name for name in names if not re.fullmatch(r"sternway|operator|__\w+__", name)} or set(names)


def documented(root: Path, language: str, lines: set[str]) -> set[str]:
    # The docs send the reader to the C headers and to --help, so all of those count.
    if language in ("c", "command"):
        return lines
    shown = set().union(
        *(names_in_code(page.read_text()) for pattern in PAGES for page in root.glob(pattern))
    )
    # A call need not spell the types of its arguments or of their fields, such as CtcOptions and Reduction.
    kept: set[str] = set()
    while more := {line for line in lines - kept if subject(line) <= shown}:
        kept |= more
        shown.update(re.findall(r"\b[A-Z]\w+", " ".join(more)))
    return kept


def names_of_breaks(root: Path) -> set[str]:
    changelog = root / "CHANGELOG.md"
    releases = re.split(r"(?m)^## ", changelog.read_text() if changelog.exists() else "")
    parts = re.split(r"(?m)^### ", "".join(releases[1:2]))
    return names_in_code("".join(part for part in parts[1:] if part.startswith("Breaking changes")))


def gained_only_defaults(line: str, current: set[str]) -> bool:
    """Whether a Python function is as it was, but for more optional parameters at the end."""
    longer = re.escape(line.removesuffix(")")) + r"(, \*|, \w+=[^,]+)+\)"
    return any(re.fullmatch(longer, other) for other in current)


def review(root: Path, language: str, *, update: bool = False) -> list[str]:
    """What is wrong with the record. `update` first makes every change to it that is allowed."""
    file = root / "tests" / "api" / f"{language}.txt"
    recorded, current = set(file.read_text().splitlines()), READERS[language](root)
    explained = names_of_breaks(root)
    gone = {line for line in recorded - current if not gained_only_defaults(line, current)}
    broken = {line for line in gone if not subject(line) <= explained}
    new = documented(root, language, current) - recorded
    if update:
        file.write_text("".join(f"{line}\n" for line in sorted(recorded & current | new | broken)))
    return [f"broken, and CHANGELOG.md does not explain it: {line}" for line in sorted(broken)] + [
        f"not recorded; run `make api`: {line}" for line in sorted(new) if not update
    ]


if __name__ == "__main__":
    sys.exit("\n".join(line for language in READERS for line in review(ROOT, language, update=True)) or 0)
