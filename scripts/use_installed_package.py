"""Uses each part of an installed sternway, and fails if one is missing or gives a wrong answer."""

import ctypes
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

import sternway as sw
import sternway.warpctc

if not Path(sw.__file__).is_relative_to(sys.prefix):
    sys.exit(f"sternway came from {sw.__file__}, not from the environment {sys.prefix}")

# Of the four equally likely paths of two frames over a blank and a label, three spell the label,
# and two of those three have it at either frame.
logits = sw.tensor(np.zeros((2, 1, 2), np.float32), requires_grad=True)
loss = sw.ctc_loss(logits, [[1]])
loss.backward()
np.testing.assert_allclose(loss, [-np.log(3 / 4)], rtol=1e-5)
np.testing.assert_allclose(np.asarray(logits.grad), [[[1 / 2 - 1 / 3, 1 / 2 - 2 / 3]]] * 2, rtol=1e-5)

ctypes.CDLL(str(sternway.warpctc.library_path())).get_warpctc_version()
ctypes.CDLL(str(sternway.warpctc.rnnt_library_path())).get_warprnnt_version()

if not (Path(sw.__file__).parent / "include" / "sternway" / "sternway.h").is_file():
    sys.exit("the headers for outside operators are missing")

command = Path(sys.prefix) / "bin" / "sternway"
subprocess.check_output([command, "info"])
if "align" not in subprocess.check_output([command, "--help"], text=True):
    sys.exit("sternway --help does not list the commands")

print(f"sternway {sw.__version__} works on Python {platform.python_version()}")
