"""A shared library with warp-ctc's C interface. Its header, `ctc.h`, lies beside it.

`python -m sternway.warpctc program.py` runs an unmodified Paddle program on it.
"""

import sys
from pathlib import Path

from sternway import _core

__all__ = ["library_path"]


def library_path() -> str:
    """The absolute path of the library."""
    name = "libwarpctc.dylib" if sys.platform == "darwin" else "libwarpctc.so"
    # Found from the extension, since an editable install keeps built files apart from the sources.
    return str(Path(_core.__file__).absolute().parent / "warpctc" / name)
