"""Every use of Paddle's private interface. The public `not_to_static` does not reach its bytecode tracer."""

import functools
from collections.abc import Callable
from typing import ParamSpec

import paddle

from sternway._frameworks import check_version

check_version("Paddle", paddle.__version__, (3, 0))  # type: ignore[attr-defined]

try:
    from paddle.jit.marker import force_dynamic
    from paddle.jit.sot.utils.utils import no_eval_frame
except ImportError as error:
    raise ImportError(f"this Paddle is too old for sternway, which is tested with 3.3: {error}") from error

_Arguments = ParamSpec("_Arguments")


def dynamic(function: Callable[_Arguments, paddle.Tensor]) -> Callable[_Arguments, paddle.Tensor]:
    """Makes `to_static` break its graph at `function`, and keep out of the calls inside it."""
    untraced = no_eval_frame(function)  # type: ignore[no-untyped-call]
    return force_dynamic(functools.wraps(function)(untraced))
