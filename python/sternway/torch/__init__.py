"""sternway's operators on PyTorch tensors, with autograd, on the CPU and on CUDA."""

from sternway.torch._align import forced_align
from sternway.torch._ctc import CTCLoss, ctc_loss
from sternway.torch._framing import frame, overlap_add
from sternway.torch._joint import joint_rnnt_loss
from sternway.torch._patch import patch
from sternway.torch._softmax import log_softmax, logsumexp, softmax
from sternway.torch._transducer import RNNTLoss, rnnt_loss, tdt_loss

__all__ = [
    "CTCLoss",
    "RNNTLoss",
    "ctc_loss",
    "forced_align",
    "frame",
    "joint_rnnt_loss",
    "log_softmax",
    "logsumexp",
    "overlap_add",
    "patch",
    "rnnt_loss",
    "softmax",
    "tdt_loss",
]
