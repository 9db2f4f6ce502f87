"""Tensor kernels and gradients for speech models.

Every array argument takes a `Tensor`, or anything with DLPack or the buffer protocol, without a copy.
"""

import builtins as _builtins
import typing as _typing

from sternway._core import *  # noqa: F403
from sternway._core import __version__ as __version__
from sternway._ctc_decoder import CtcDecoder as CtcDecoder
from sternway._ctc_decoder import DecoderStream as DecoderStream
from sternway._hypothesis import Hypothesis as Hypothesis
from sternway._hypothesis import StreamUpdate as StreamUpdate
from sternway._hypothesis import Transcript as Transcript
from sternway._hypothesis import Word as Word
from sternway._ngram_model import NgramModel as NgramModel
from sternway._no_grad import no_grad as no_grad
from sternway._registry import Kernel as Kernel
from sternway._registry import Operator as Operator
from sternway._registry import call as call
from sternway._registry import compiler_flags as compiler_flags
from sternway._registry import kernels as kernels
from sternway._registry import operators as operators
from sternway._tensor_array import TensorArray as TensorArray
from sternway._token_span import TokenSpan as TokenSpan

if not _typing.TYPE_CHECKING:
    # The errors that share a builtin's name stay out, so that `import *` hides no builtin.
    __all__ = ["__version__", *(name for name in dir() if name[0] != "_" and name not in vars(_builtins))]
