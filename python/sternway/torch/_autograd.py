"""Gives each kernel two routes into PyTorch.

A tracer can record only a custom operator, but calling one costs several times as much as an
`autograd.Function`. So each call takes the custom operator only if something is tracing it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., Tensor]
Save = Callable[[Any, tuple[Any, ...], Tensor], None]
Backward = Callable[[Any, Tensor], tuple[Tensor | None, ...]]


def is_traced(x: Tensor) -> bool:
    return (
        torch.compiler.is_compiling()
        or type(x) not in (Tensor, torch.nn.Parameter)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    )


def custom_op(name: str, kernel: Kernel, fake: Kernel) -> Any:
    """Registers `torch.ops.sternway.<name>`; `fake` makes an empty result with the real strides."""
    op = torch.library.custom_op(f"sternway::{name}", kernel, mutates_args=())
    op.register_fake(fake)
    return op


def gradient_operator(name: str, kernel: Kernel, fake: Kernel) -> Kernel:
    """A kernel for use in `backward`. Differentiating its result is an error, never a silent 0."""
    op = custom_op(name, kernel, fake)

    def refuse(ctx: Any, grad: Tensor) -> None:
        raise NotImplementedError(f"{name}: sternway has no second derivatives")

    op.register_autograd(refuse)

    def call(*inputs: Any) -> Tensor:
        result: Tensor = (op if torch.is_grad_enabled() or is_traced(inputs[0]) else kernel)(*inputs)
        return result

    return call


def operator(name: str, kernel: Kernel, fake: Kernel, save: Save, backward: Backward) -> Kernel:
    """A kernel that is differentiable in its first input."""
    op = custom_op(name, kernel, fake)
    op.register_autograd(backward, setup_context=save)

    # With `setup_context` as a method, `apply` would inspect the signature on every call.
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        output = kernel(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
    eager = function.apply

    def call(*inputs: Any) -> Tensor:
        result: Tensor = op(*inputs) if is_traced(inputs[0]) else eager(*inputs)
        return result

    return call
