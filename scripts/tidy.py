"""Runs clang-tidy on the project's C and C++ files that a build compiles.

Most of its time goes to the standard headers, so files with the same flags are read as one. A batch that does
not pass is halved until it does or is one file, and only the findings in one file count.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("bench", "compat", "examples", "plugins", "python", "src", "tests")
MOST_IN_A_BATCH = 24

ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
ATTRIBUTE = re.compile(r"(?:alignas|__launch_bounds__)\(.*?\)\s+")
# A name that a formatted file defines at namespace scope, where lines are not indented.
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum class|enum|using(?= \w+ =)) (\w+)"
    r"|(?!namespace|template|using|TEST)[\w\[][^(={\n]*?[ *&](?!operator)(\w+) ?[(={;\[])",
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
    """Files of one folder with the same flags, the largest batch first."""
    groups: dict[object, list[Path]] = {}
    for file in flags:
        groups.setdefault((file.parent, flags[file]), []).append(file)
    found = [
        files[start : start + MOST_IN_A_BATCH]
        for files in groups.values()
        for start in range(0, len(files), MOST_IN_A_BATCH)
    ]
    return sorted(found, key=len, reverse=True)


def private_names(text: str) -> set[str]:
    hidden = ATTRIBUTE.sub("", "\n".join(ANONYMOUS_NAMESPACE.findall(text)))
    names = {first or second for first, second in DEFINITION.findall(hidden)}
    return names | set(re.findall(r"^int (main)\(", text, re.MULTILINE))


def joined(files: list[Path]) -> str:
    """A private name that several files define gets the file's number, but not where it selects a member."""
    texts = [file.read_text() for file in files]
    names = [private_names(text) for text in texts]
    definers = Counter(name for own in names for name in own)
    for number, own in enumerate(names):
        for name in (name for name in own if definers[name] > 1):
            texts[number] = re.sub(rf'(?<![\w.>/"]){name}\b', f"{name}{number}", texts[number])
    # A directive between the files keeps their includes from counting as duplicates.
    return "#undef NEXT_FILE\n".join(texts)


def findings(files: list[Path], flags: tuple[str, ...], build: Path) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=files[0].suffix) as batch:
        batch.write(joined(files))
        batch.flush()
        source = batch.name if len(files) > 1 else files[0]
        # The build itself reports compiler warnings.
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", source, "--", "-w", *flags]
        command += ["-iquote", files[0].parent]
        result = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return ""
    return result.stdout + result.stderr or f"clang-tidy: ended with {result.returncode} on {files[0]}\n"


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
        middle = len(files) // 2
        failures = count_failures(files[:middle]) + count_failures(files[middle:])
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
