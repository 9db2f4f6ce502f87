"""Runs clang-tidy on the project's C and C++ files that a build compiles.

Most of its time goes to the standard headers, so files with the same flags are read as one. A batch that does
not pass is checked again file by file, and only that verdict counts.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "compat", "examples", "plugins", "python", "src", "tests")
MOST_IN_A_BATCH = 12

# A name that a formatted file defines at namespace scope, where lines are not indented.
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum class|enum|using) (\w+)"
    r"|(?!namespace|template|TEST)[\w\[][^(={\n]*?[ *&](\w+) ?[(={;])",
    re.MULTILINE,
)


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


def flags_of(entry: dict[str, str]) -> tuple[str, ...]:
    """The language, and the flags that change what a file means."""
    flags = shlex.split(re.sub(r"-(isystem|include) +", r"-\1", entry["command"]))
    kept = [flag for flag in flags if flag.startswith(("-D", "-I", "-i", "-m", "-std"))]
    return ("-xc" if entry["file"].endswith(".c") else "-xc++", *kept)


def batches(flags: dict[Path, tuple[str, ...]]) -> list[list[Path]]:
    """Files of one folder, with the same flags and no name in common."""
    found: list[tuple[list[Path], set[str]]] = []
    for file in flags:
        names = {first or second for first, second in DEFINITION.findall(file.read_text())}
        for files, taken in found:
            alike = (files[0].parent, flags[files[0]]) == (file.parent, flags[file])
            if alike and len(files) < MOST_IN_A_BATCH and not names & taken:
                files.append(file)
                taken |= names
                break
        else:
            found.append(([file], names))
    return sorted((files for files, _ in found), key=len, reverse=True)


def findings(files: list[Path], flags: tuple[str, ...], build: Path) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=files[0].suffix) as joined:
        # A directive between the files keeps their includes from counting as duplicates.
        joined.write("#undef NEXT_FILE\n".join(file.read_text() for file in files))
        joined.flush()
        source = joined.name if len(files) > 1 else files[0]
        # The build itself reports compiler warnings.
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", source, "--", "-w", *flags]
        command += ["-iquote", files[0].parent]
        result = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr if result.returncode != 0 else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", type=Path, nargs="*", help="check only these files and folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_intermixed_args()

    wanted = [path.resolve() for path in arguments.paths] or [ROOT]
    commands = first_host_commands(arguments.build)
    flags = {file: flags_of(commands[file]) for file in commands if any(map(file.is_relative_to, wanted))}
    if not flags:
        sys.exit("clang-tidy: the build compiles none of those files")

    def count_failures(files: list[Path]) -> int:
        report = findings(files, flags[files[0]], arguments.build)
        if not report or len(files) == 1:
            print(report, end="", flush=True)
            return bool(report)
        failures = sum(count_failures([file]) for file in files)
        if failures == 0:
            reason = report.splitlines()[0].partition(" ")[2]
            print(
                f"clang-tidy: a batch in {files[0].parent} had to be split, which is slow ({reason})",
                flush=True,
            )
        return failures

    with ThreadPoolExecutor(arguments.jobs) as pool:
        failures = sum(pool.map(count_failures, batches(flags)))
    print(f"clang-tidy: {failures} of {len(flags)} files have findings")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
