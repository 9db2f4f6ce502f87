"""What the PyTorch and Paddle modules decide in the same way."""

import re


def check_version(framework: str, version: str, oldest: tuple[int, int]) -> None:
    """Refuses a release before `oldest`. A build from source may call itself 0.0, and passes."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if (0, 0) < release < oldest:
        raise ImportError(f"sternway needs {framework} {oldest[0]}.{oldest[1]} or later, but found {version}")


def fuses_gradient(bytes_per_score: int) -> bool:
    """Whether a loss computes its gradient in the forward pass, when one will be needed.

    Fusing reads the scores once, and leaves `backward` only a scaling by the upstream gradient. But a
    half-precision gradient would be rounded before loss scaling could lift it out of underflow. So half
    types recompute the loss in `backward`, with the upstream gradient inside the kernel.
    """
    return bytes_per_score >= 4
