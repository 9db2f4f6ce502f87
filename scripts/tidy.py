"""Runs clang-tidy once on each of the project's C++ files that a build compiles."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "compat", "examples", "python", "src", "tests")


def first_host_commands(build: Path) -> dict[Path, dict[str, str]]:
    """One compile command per file.

    The vector loops have one for each instruction set. The CUDA kernels have nvcc's, which
    clang-tidy cannot read, and the host shim's, which it can.
    """
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        is_ours = any(file.is_relative_to(ROOT / folder) for folder in FOLDERS)
        if is_ours and not entry["command"].split()[0].endswith("nvcc"):
            commands.setdefault(file, entry)
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", type=Path, nargs="*", help="check only these files and folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    commands = first_host_commands(arguments.build)
    database = arguments.build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))
    wanted = [path.resolve() for path in arguments.paths] or [ROOT]
    files = [file for file in commands if any(map(file.is_relative_to, wanted))]
    if not files:
        sys.exit("clang-tidy: the build compiles none of those files")

    def passes(file: Path) -> bool:
        # The build itself reports compiler warnings, and clang does not know all of GCC's.
        command = ["clang-tidy", "--quiet", "--extra-arg=-w", "-p", database, file]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(passes, files)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
