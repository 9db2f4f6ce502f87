"""Every use of Paddle's private interface."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

import paddle

from sternway._frameworks import check_version

check_version("Paddle", paddle.__version__, (3, 0))  # type: ignore[attr-defined]

try:
    from paddle.jit.marker import force_dynamic
    from paddle.jit.sot.utils.utils import no_eval_frame
except ImportError as error:
    raise ImportError(f"this Paddle is too old for sternway, which is tested with 3.3: {error}") from error

_Arguments = ParamSpec("_Arguments")

_base: Any = paddle.base
_core = _base.core
# Paddle 3.3 wraps the constructor in Python, which takes longer than a small kernel.
_initialise_tensor = getattr(paddle, "original_init", paddle.Tensor.__init__)

StaticValue: Any = paddle.pir.Value  # type: ignore[attr-defined]
"""The class of a static graph's tensors."""


def dynamic(function: Callable[_Arguments, paddle.Tensor]) -> Callable[_Arguments, paddle.Tensor]:
    """Keeps `to_static` from rewriting `function`, which serves static graphs as it is.

    The bytecode tracer, which the public `not_to_static` does not reach, breaks its graph there instead.
    """
    untraced = functools.wraps(paddle.jit.not_to_static(function))(no_eval_frame(function))  # type: ignore[no-untyped-call]
    untraced.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return force_dynamic(untraced)


def from_host_capsule(capsule: object) -> paddle.Tensor:
    """`paddle.from_dlpack` for CPU memory, in half the time, and without the list that it leaks."""
    tensor = paddle.Tensor.__new__(paddle.Tensor)
    elements = _core.from_dlpack(capsule)
    _initialise_tensor(tensor, elements, elements._place())
    return tensor


def alias(x: paddle.Tensor, elements: Any = None) -> paddle.Tensor:
    """A tensor whose gradient goes unchanged to `x`, through a node of its own. It copies nothing, and shows
    `elements`, of any shape and dtype, in place of those of `x`."""
    result: paddle.Tensor = paddle._C_ops.transpose(x, list(range(x.ndim)))
    if result.dtype != x.dtype:  # AMP has put a cast in between
        with paddle.amp.auto_cast(enable=False):
            result = paddle._C_ops.transpose(x, list(range(x.ndim)))
    if elements is not None:
        elements._share_underline_tensor_to(result)
    return result


def add_hook(x: Any, hook: Callable[[paddle.Tensor], paddle.Tensor | None]) -> None:
    """`register_hook`, without the handle that takes most of its time."""
    x._register_grad_hook(hook)


class BackwardPass(NamedTuple):
    retains_graph: bool
    creates_graph: bool


def backward_pass() -> BackwardPass:
    """In a gradient hook: what was asked of `backward` or `paddle.grad`.

    Paddle tells a hook nothing, but its engine is C++, so the hook's caller is that very function.
    """
    arguments = sys._getframe(2).f_locals
    if "create_graph" in arguments:  # `paddle.grad` leaves Paddle's own nodes whole, whatever it is told
        return BackwardPass(retains_graph=True, creates_graph=bool(arguments["create_graph"]))
    return BackwardPass(bool(arguments.get("retain_graph", True)), creates_graph=False)


def with_libraries_from(folder: Path, load: Callable[[], object]) -> None:
    """Calls `load` in dynamic mode, while Paddle looks in `folder` for the libraries that it opens."""
    _core._set_paddle_lib_path(str(folder))
    try:
        with _base.dygraph.guard(paddle.CPUPlace()):
            load()
    finally:
        _core._set_paddle_lib_path(str(Path(paddle.__file__).parent / "libs"))
