"""Adds the public names that are new to the .txt files beside this one. It never drops a line.

A line that no longer holds is a broken promise. Edit it by hand only for a change that no program can notice,
such as one more parameter with a default.
"""

import sys
from pathlib import Path

from command_names import command_names
from header_names import c_names, cpp_names
from python_names import python_names

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
READERS = {"c": c_names, "command": command_names, "cpp": cpp_names, "python": python_names}


def recorded(file: Path) -> set[str]:
    return set(file.read_text().splitlines()) if file.exists() else set()


def differences(file: Path, current: set[str]) -> list[str]:
    promised = recorded(file)
    return [f"gone or changed: {line}" for line in sorted(promised - current)] + [
        f"not recorded; run `make api`: {line}" for line in sorted(current - promised)
    ]


def extend(file: Path, current: set[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in sorted(recorded(file) | current)))


def main() -> None:
    broken = []
    for language, read in READERS.items():
        file, current = FOLDER / f"{language}.txt", read(ROOT)
        extend(file, current)
        broken += differences(file, current)
    sys.exit("\n".join(broken) or 0)


if __name__ == "__main__":
    main()
