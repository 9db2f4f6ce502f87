"""Makes a virtual environment if there is none, and installs dependencies from pyproject.toml into it.

sternway itself is not installed: the tests import it from the build folder.
"""

import argparse
import fcntl
import subprocess
import sys
import venv
from pathlib import Path

import tomllib


def main() -> None:
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    groups = {"build": settings["build-system"]["requires"], **settings["project"]["optional-dependencies"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="+", choices=groups, help="'build', or the name of an extra")
    arguments = parser.parse_args()

    # Targets run side by side, and two pips would spoil each other's work. The lock ends with the process.
    lock = Path(__file__).open()  # noqa: SIM115
    fcntl.flock(lock, fcntl.LOCK_EX)
    pip = arguments.folder / "bin" / "pip"
    if not pip.exists():
        venv.create(arguments.folder, symlinks=True, with_pip=True)
    packages = settings["project"]["dependencies"] + [p for group in arguments.groups for p in groups[group]]
    print(f"Making sure that {arguments.folder} has", ", ".join(packages), flush=True)
    # Most of the frameworks' thousands of modules are never imported.
    flags = ["--quiet", "--disable-pip-version-check", "--no-compile"]
    status = subprocess.call([pip, "install", *flags, *packages])
    bare_groups = settings["tool"]["sternway"]["without-requirements"]
    if status == 0 and (bare := [p for group in arguments.groups for p in bare_groups.get(group, [])]):
        status = subprocess.call([pip, "install", *flags, "--no-deps", *bare])
    sys.exit(status)


if __name__ == "__main__":
    main()
