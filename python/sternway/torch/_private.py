"""Every use of PyTorch's private interface."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from sternway._frameworks import check_version

check_version("PyTorch", torch.__version__, (2, 4))

from torch import Tensor  # noqa: E402
from torch._functorch.utils import enable_single_level_autograd_function  # noqa: E402
from torch._subclasses.fake_tensor import FakeTensor  # noqa: E402
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn.utils import parametrize  # noqa: E402
from torch.utils._device import DeviceContext  # noqa: E402

_C: Any = torch._C
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_KNOWN_TYPES = (*_PLAIN_TYPES, FakeTensor, FunctionalTensor)

in_function_transform = _C._are_functorch_transforms_active
"""True under `torch.func`'s grad, jvp, vmap and the like."""

from_capsule: Callable[[object], Tensor] = _C._from_dlpack
"""`from_dlpack` of a capsule, without the Python around it."""

graph_is_retained = getattr(_C._autograd, "_get_current_graph_task_keep_graph", lambda: True)
"""In `backward`: whether it may run again. Yes is the safe answer where PyTorch cannot tell."""


AutogradNode: Any = torch.autograd.function._SingleLevelFunction
"""`autograd.Function` without its own route through `torch.func`. Like the node of a built-in operator, it
serves one level of a transform at a time."""


def apply_in_transform(apply: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the `apply` of an `AutogradNode` from an operator's autograd kernel."""
    with enable_single_level_autograd_function():
        return apply(*arguments)


def jvp_in_transform(rule: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a node's forward-mode rule so that an outer `jvp` can differentiate it.

    PyTorch turns forward mode off there, for all levels. This drops the tangents of the node's own instead.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        # The level is given because compiled code enters it without telling `forward_ad`.
        return rule(*[torch._unpack_dual(x, 0)[0] if _may_be_dual(x) else x for x in arguments])


def _may_be_dual(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def count_differentiating_transforms() -> int:
    kinds = (_C._functorch.TransformType.Grad, _C._functorch.TransformType.Jvp)
    return sum(level.key() in kinds for level in _C._functorch.get_interpreter_stack() or ())


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def needs_dispatcher(tensors: Sequence[Tensor]) -> bool:
    """True if a call is being traced or transformed, or if a tensor is more than an array in memory."""
    if torch.compiler.is_compiling() or in_function_transform() or _C._is_tracing():
        return True
    for x in tensors:
        # "Subclass-like" covers batched gradients, sparse and meta tensors, and any dispatch mode.
        if type(x) not in _PLAIN_TYPES or _C._dispatch_isTensorSubclassLike(x) or x._is_zerotensor():
            return True
    return False


def has_own_dispatch(arguments: Sequence[Any]) -> bool:
    """True if one is of a subclass that implements operators itself, as DTensor does, and so lacks ours."""
    for x in arguments:
        unusual = type(x) not in _KNOWN_TYPES and isinstance(x, Tensor)
        if unusual and type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return True
    return False


def only_sets_default_device(arguments: Sequence[Any]) -> bool:
    """True if the only `__torch_function__` that a call would meet is that of `set_default_device`."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return all(type(mode) is DeviceContext for mode in modes) and all(
        type(x) in (*_PLAIN_TYPES, list, tuple) for x in arguments
    )


def call_below_autograd(op: Any, keys: Any, *arguments: Any) -> Any:
    """Continues a call of `op` from its autograd kernel, which was given the dispatch `keys`."""
    # A node's `forward` runs with both modes off, but the outer levels of a transform must record.
    outer = in_function_transform()
    with (
        torch.set_grad_enabled(outer),
        forward_ad._set_fwd_grad_enabled(outer),
        _C._AutoDispatchBelowAutograd(),
    ):
        return op.redispatch(keys & _C._after_autograd_keyset, *arguments)


def decompose_for_onnx(op: Any, portable: Callable[..., Tensor]) -> None:
    """Makes `torch.onnx.export` replace `op` with `portable` when it retraces an exported program.

    `register_decomposition` would too, but its table is global, and wherever the variable CI is set Inductor
    refuses to call an operator that is listed there.
    """

    def rule(mode: Any, _: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not torch.onnx.is_in_onnx_export():
            return mode.__torch_dispatch__(op, types, args, kwargs)
        with mode:
            return portable(*args, **kwargs)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


class FunctionObject:
    """An object that calls `function`, and for which `torch.compile` traces `function`.

    The compiler would otherwise record a patched function under PyTorch's name, and its cache on disk
    would confuse the two.
    """

    # Not in `__dict__`, which `functools.wraps` copies: the compiler would skip other people's wrappers.
    __slots__ = ("_torchdynamo_inline",)

    def __init__(self, function: Any) -> None:
        self._torchdynamo_inline = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._torchdynamo_inline(*args, **kwargs)


@contextlib.contextmanager
def without_parametrization_cache() -> Iterator[None]:
    """Suspends any `parametrize.cached()` block around the caller."""
    depth, parametrize._cache_enabled = parametrize._cache_enabled, 0
    try:
        yield
    finally:
        parametrize._cache_enabled = depth


def base_of(x: Tensor) -> Tensor:
    """The tensor that `x` is a view of, or `x`."""
    return x if x._base is None else x._base


def current_stream(index: int) -> int:
    """The handle of a GPU's stream. `torch.cuda.current_stream` takes as long as a small kernel."""
    stream: int = _C._cuda_getCurrentRawStream(index)
    return stream
