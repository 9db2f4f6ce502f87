"""Tensor kernels and gradients for speech models.

Every array argument takes a `Tensor`, or anything with DLPack or the buffer protocol, without a copy.
"""

# The errors that share a builtin's name stay out of __all__, so that `import *` hides no builtin.
from sternway._core import (
    DeviceError,
    Error,
    Ragged,
    SelectedRows,
    Tensor,
    __version__,
    assign,
    cast,
    concat,
    concat_grad,
    ctc_loss,
    ctc_loss_and_grad,
    ctc_loss_grad,
    devices,
    empty,
    empty_cache,
    frame,
    frame_grad,
    get_num_threads,
    instruction_set,
    log_softmax,
    log_softmax_grad,
    logsumexp,
    logsumexp_grad,
    overlap_add,
    set_num_threads,
    softmax,
    softmax_grad,
    split,
    stream,
    synchronize,
    tensor,
    zeros,
)
from sternway._core import MemoryError as MemoryError
from sternway._core import TypeError as TypeError
from sternway._core import ValueError as ValueError
from sternway._no_grad import no_grad
from sternway._registry import Kernel, Operator, kernels, operators
from sternway._tensor_array import TensorArray

__all__ = [
    "DeviceError",
    "Error",
    "Kernel",
    "Operator",
    "Ragged",
    "SelectedRows",
    "Tensor",
    "TensorArray",
    "__version__",
    "assign",
    "cast",
    "concat",
    "concat_grad",
    "ctc_loss",
    "ctc_loss_and_grad",
    "ctc_loss_grad",
    "devices",
    "empty",
    "empty_cache",
    "frame",
    "frame_grad",
    "get_num_threads",
    "instruction_set",
    "kernels",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "logsumexp_grad",
    "no_grad",
    "operators",
    "overlap_add",
    "set_num_threads",
    "softmax",
    "softmax_grad",
    "split",
    "stream",
    "synchronize",
    "tensor",
    "zeros",
]
