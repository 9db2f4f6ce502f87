"""Runs the CPU benchmarks into one JSON file, and ends with the rows that miss their goal, worst first."""

from __future__ import annotations

import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

import harness
import results

FOLDER = Path(__file__).parent
CACHE = FOLDER.parent / "build" / "bench-cache"


@dataclasses.dataclass(frozen=True)
class Part:
    """Each runs in a process of its own, because the peers size their thread pools once."""

    script: str
    threads: int = 1

    @property
    def name(self) -> str:
        return harness.part_name(self.script, self.threads)


PARTS = [
    Part("ctc"),
    Part("ctc", threads=2),
    Part("transducer"),
    Part("transducer", threads=2),
    Part("operators"),
    Part("operators", threads=2),
    Part("dtypes"),
    Part("tiny"),
    Part("frameworks"),
    Part("scaling"),
    Part("align"),
    Part("decode"),
    Part("opencl"),
]


def environment(part: Part) -> dict[str, str]:
    """Keeps what the peers compile. XLA's code depends on the thread count, which its cache does not know."""
    variables = dict(os.environ)
    variables["JAX_COMPILATION_CACHE_DIR"] = str(CACHE / f"jax-{part.threads}")
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    if variables.pop("PYTHONDONTWRITEBYTECODE", None):  # or every part would compile the peers' sources
        variables["PYTHONPYCACHEPREFIX"] = str(CACHE / "python")
    return variables


def run(part: Part, options: harness.Options) -> None:
    print(f"\n## {part.name}\n", flush=True)
    if part.threads > harness.available_cores():
        print(f"Left out: it needs {part.threads} cores.")
        return
    flags = {name: value for name, value in vars(options).items() if name != "threads"}
    if part.threads > 1:
        flags["threads"] = part.threads
    command = [sys.executable, str(FOLDER / f"{part.script}.py")]
    command += [f"--{name}={value}" for name, value in flags.items()]
    start = time.monotonic()
    if subprocess.call(command, env=environment(part)):
        raise SystemExit(f"The part {part.name} failed. What was measured before is in {options.json}.")
    print(f"\nThe part {part.name} took {time.monotonic() - start:.0f} s.", flush=True)


def main() -> None:
    parts = {part.name: part for part in PARTS}
    parser = harness.option_parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--misses", action="store_true", help="run nothing, and list the file's misses")
    parser.set_defaults(json=results.DEFAULT_PATH)
    arguments = vars(parser.parse_intermixed_args())
    chosen, only_misses = arguments.pop("parts") or list(parts), arguments.pop("misses")
    if unknown := [name for name in chosen if name not in parts]:
        parser.error(f"there is no part {unknown[0]}; the parts are {', '.join(parts)}")
    options = harness.Options(**arguments)

    if not only_misses:
        for name in chosen:
            run(parts[name], options)
    stored = {name: part for name, part in results.load(arguments["json"]).items() if name in chosen}
    if not stored:
        raise SystemExit(f"{options.json} holds no results of these parts")
    misses = results.misses(stored)
    print(f"\n## Goals missed in {options.json}: {len(misses)}")
    if misses:
        print("", results.markdown(misses), sep="\n")


if __name__ == "__main__":
    main()
