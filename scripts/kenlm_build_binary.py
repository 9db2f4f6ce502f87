"""Builds KenLM's `build_binary`, with which the tests make binary models.

PyPI's kenlm installs its library but not its programs, so this compiles the one file that is missing, from
the same release's source.
"""

import argparse
import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="where to put it; nothing is done if it is up to date")
    program = parser.parse_args().program
    kenlm = importlib.metadata.distribution("kenlm")
    library = Path(str(kenlm.locate_file("libkenlm.so")))
    if program.exists() and program.stat().st_mtime > library.stat().st_mtime:
        return

    print(f"Building {program}", flush=True)
    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
        subprocess.run([*pip, "--no-binary=kenlm", f"--dest={folder}", f"kenlm=={kenlm.version}"], check=True)
        source = f"{folder}/kenlm-{kenlm.version}"
        subprocess.run(["tar", "-xf", f"{source}.tar.gz", "--no-same-owner", "-C", folder], check=True)
        compiler = ["c++", "-w", "-DKENLM_MAX_ORDER=6", f"-Wl,-rpath,{library.parent}"]
        subprocess.run([*compiler, f"{source}/lm/build_binary_main.cc", library, "-o", program], check=True)


if __name__ == "__main__":
    main()
