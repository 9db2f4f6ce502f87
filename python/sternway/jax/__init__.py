"""sternway's kernels in JAX, which XLA calls on its own buffers."""

import jax as _jax

if _jax.__version_info__ < (0, 10):
    raise ImportError(f"sternway.jax needs JAX 0.10 or later, but this is JAX {_jax.__version__}")

from sternway.jax._forward_probs import ctc_loss_with_forward_probs
from sternway.jax._losses import ctc_loss, rnnt_loss

__all__ = ["ctc_loss", "ctc_loss_with_forward_probs", "rnnt_loss"]
