"""Runs an unmodified Paddle program on sternway's libraries, in place of warp-ctc and warp-transducer."""

import argparse
import runpy
import sys
from pathlib import Path

from sternway.warpctc import library_path, rnnt_library_path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sternway.warpctc", description=__doc__)
    parser.add_argument("program", type=Path, help="a Python script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")
    options = parser.parse_args()
    library = Path(library_path())
    for path in (options.program, library, Path(rnnt_library_path())):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    try:
        from paddle.base import core
    except ImportError as error:
        parser.error(f"Paddle cannot be imported: {error}")

    # Paddle opens both by their full paths in this folder, so LD_PRELOAD and LD_LIBRARY_PATH have no
    # effect. The libraries that are missing from the folder it finds on its own search path.
    core._set_paddle_lib_path(str(library.parent))  # type: ignore[attr-defined]
    sys.argv = sys.argv[1:]
    sys.path.insert(0, str(options.program.resolve().parent))
    runpy.run_path(str(options.program), run_name="__main__")


if __name__ == "__main__":
    main()
