"""Shared libraries with the C interfaces of warp-ctc and warp-transducer.

Their headers, `ctc.h` and `rnnt.h`, lie beside them. `python -m sternway.warpctc program.py` runs an
unmodified Paddle program on both.
"""

import sys
from pathlib import Path

from sternway import _core

__all__ = ["library_path", "rnnt_library_path"]


def _path_of(stem: str) -> str:
    name = stem + (".dylib" if sys.platform == "darwin" else ".so")
    # Found from the extension, since an editable install keeps built files apart from the sources.
    return str(Path(_core.__file__).absolute().parent / "warpctc" / name)


def library_path() -> str:
    """The absolute path of the library with warp-ctc's interface."""
    return _path_of("libwarpctc")


def rnnt_library_path() -> str:
    """The absolute path of the library with warp-transducer's interface."""
    return _path_of("libwarprnnt")
