"""Makes a virtual environment if there is none, and installs dependencies from pyproject.toml into it.

sternway itself is not installed: the tests import it from the build folder.
"""

import argparse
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

    pip = arguments.folder / "bin" / "pip"
    if not pip.exists():
        venv.create(arguments.folder, symlinks=True, with_pip=True)
    packages = settings["project"]["dependencies"] + [p for group in arguments.groups for p in groups[group]]
    print(f"Making sure that {arguments.folder} has", ", ".join(packages), flush=True)
    sys.exit(subprocess.call([pip, "install", "--quiet", "--disable-pip-version-check", *packages]))


if __name__ == "__main__":
    main()
