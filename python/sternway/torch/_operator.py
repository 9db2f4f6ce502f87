"""Makes a PyTorch operator, with autograd and a shape rule, out of a call to sternway.

Each operator has two routes. Tracers and transforms can handle only `torch.ops.sternway.<name>`, but
calling that costs several times as much as an `autograd.Function`, so plain eager calls take the latter.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import sternway as sw
from sternway.torch import _private
from sternway.torch._batching import Rule, call_mapped
from sternway.torch._bridge import BadTypeError, BadValueError, adopt, as_runtime_error, hosted

_LIBRARY = torch.library.Library("sternway", "FRAGMENT")  # type: ignore[no-untyped-call]

_NO_DERIVATIVE = "sternway has no second derivatives of the transducer losses, and no third of CTC"


class Spec(NamedTuple):
    """A contiguous tensor without its elements."""

    shape: Sequence[int]
    dtype: torch.dtype


def like(x: Tensor, *_: Any) -> Spec:
    return Spec(x.shape, x.dtype)


@functools.lru_cache(maxsize=4096)
def _infer(kernel: Callable[..., Any], inputs: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """The results of `kernel` for these (shape, dtype) pairs, by sternway's own checks and shape rule."""

    def spec_of(result: sw.Tensor) -> Spec:
        return Spec(result.shape, getattr(torch, result.dtype))

    results = kernel(*(sw.empty(shape, dtype, "meta") for shape, dtype in inputs), *options, None)
    return tuple(map(spec_of, results)) if type(results) is tuple else spec_of(results)


def _allocate(model: Tensor, specs: Any) -> Any:
    if type(specs) is Spec:
        return model.new_empty(specs.shape, dtype=specs.dtype)
    return tuple(_allocate(model, spec) for spec in specs)


def _is_symbolic(argument: Any) -> bool:
    if isinstance(argument, (Tensor, list, tuple)):
        return any(map(_is_symbolic, argument.shape if isinstance(argument, Tensor) else argument))
    return isinstance(argument, torch.SymInt)


def _specialised(argument: Any) -> Any:
    """Replaces symbolic sizes with their present values, which makes the compiled code depend on them."""
    if isinstance(argument, Tensor):
        return argument.new_empty(_specialised(argument.shape))
    if isinstance(argument, (list, tuple)):
        return tuple(map(_specialised, argument))
    return int(argument) if isinstance(argument, torch.SymInt) else argument


# An operator of its own, because a compiler would drop a `clone` or put it off until `backward`.
_snapshot = torch.library.custom_op(
    "sternway::snapshot", lambda x: x.clone(), mutates_args=(), schema="(Tensor x) -> Tensor"
)
_snapshot.register_fake(torch.empty_like)
# Before PyTorch 2.5 an operator takes no rule for `vmap`, which then calls it for each entry, nor for a mode.
_TAKES_RULES = hasattr(_snapshot, "register_vmap")
if _TAKES_RULES:
    _snapshot.register_vmap(lambda info, dims, x: (_snapshot(x), dims[0]))


def count_tensors(schema: str) -> int:
    return schema[: schema.index("->")].count("Tensor ")


def node_class(name: str, *methods: Callable[..., Any]) -> Any:
    members = {method.__name__: staticmethod(method) for method in methods}
    return type(name.title().replace("_", ""), (_private.AutogradNode,), members)


class Operator:
    """A callable that is also registered as `torch.ops.sternway.<name>`.

    Args:
        schema: PyTorch's signature. The tensors come first, and the first gives the device.
        kernel: `(*arguments, out)` calls sternway, and gives a result or a tuple of them. For shape
            inference its tensors are sternway's, on the meta device.
        symbolic: `(*arguments)` gives a `Spec` per result when sizes are symbolic. Without it,
            `torch.compile` compiles again for each shape.
        save: `(*results, *arguments)` gives what `backward` needs, tensors first.
        backward: `(*result_grads, *saved)` gives the gradient of the first argument, or a tuple for the
            first few. Without it, differentiating a result is an error.
        jvp: `(*tangents, *saved)` gives the result's tangent, from one for each tensor but the labels.
        batched: Its rule for `vmap`, as `_batching.py` defines them.
        portable: `(*arguments)` gives the result by PyTorch's own operators, for ONNX.
        labels: How many of the tensors, at their end, hold labels or lengths. `backward` gets copies
            of those, since by then the caller may have refilled its own.
        resizable: Copies a (small) CPU result into PyTorch's memory, where `resize_` can grow it.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        symbolic: Callable[..., Any] | None = None,
        *,
        save: Callable[..., tuple[Any, ...]] | None = None,
        backward: Callable[..., Any] | None = None,
        jvp: Callable[..., Any] | None = None,
        batched: Rule | None = None,
        portable: Callable[..., Tensor] | None = None,
        labels: int = 0,
        resizable: bool = False,
    ) -> None:
        self.name = schema[: schema.index("(")]
        count = count_tensors(schema)
        self._tensors, self._options = slice(count), slice(count, None)
        self._values = slice(count - labels)  # the tensors that can have derivatives
        self._saves_labels = labels > 0 and backward is not None
        self._kernel, self._symbolic, self._resizable = kernel, symbolic, resizable
        self._save, self._backward, self._jvp = save, backward, jvp
        self._batched, self._portable = batched, portable

        signature = schema.removeprefix(self.name)
        qualified = f"sternway::{self.name}"
        definition = torch.library.custom_op(qualified, self.run, mutates_args=(), schema=signature)
        definition.register_fake(self._fake)
        self._op = getattr(torch.ops.sternway, self.name)
        # In place of `register_autograd`, whose kernel drops forward-mode tangents without a word.
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            _LIBRARY.impl(self.name, self._autograd_kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]
        if _TAKES_RULES:
            definition.register_vmap(self._vmap)
            if portable is not None:
                _private.decompose_for_onnx(self._op.default, portable)
        self._apply = self._autograd_function().apply

    def __call__(self, *arguments: Any) -> Any:
        if _private.needs_dispatcher(arguments[self._values]):
            if self._portable is not None and torch.onnx.is_in_onnx_export():
                return self._portable(*arguments)
            return self._op(*arguments)
        if not (torch.is_grad_enabled() or _private.in_forward_mode()):
            return self.run(*arguments)
        if self._saves_labels:
            arguments = self._with_own_labels(arguments, Tensor.clone)
        return self._apply(*arguments, self.run)

    def into(self, out: Tensor, *arguments: Any) -> Tensor:
        """The call with PyTorch's `out=`, which is resized to fit and has no derivative."""
        x = arguments[0]
        if not isinstance(out, Tensor) or (out.dtype, out.device) != (x.dtype, x.device):
            raise BadTypeError(f"{self.name}: out must be a {x.dtype} tensor on {x.device}, as the result is")
        if torch.is_grad_enabled() and (x.requires_grad or out.requires_grad):
            raise BadValueError(
                f"{self.name}: a call with out= has no gradient, but an argument requires one"
            )
        plain = not (
            _private.needs_dispatcher((x, out)) or _private.in_forward_mode() or out.is_conj() or out.is_neg()
        )
        if not plain or self._specs(arguments).shape != tuple(out.shape):
            result = self(*arguments)
            return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
        torch.autograd.graph.increment_version(out)
        try:
            with hosted(x):
                self._kernel(*arguments, out)
        except sw.Error as error:
            raise as_runtime_error(error) from None
        return out

    def run(self, *arguments: Any) -> Any:
        """Calls the kernel on plain tensors, without autograd."""
        first = arguments[0]
        try:
            with hosted(first):
                if not first.is_cpu:
                    out = self._empty_results(arguments)
                    self._kernel(*arguments, out)
                    return out
                results = self._kernel(*arguments, None)
        except sw.Error as error:
            raise as_runtime_error(error) from None
        if type(results) is tuple:
            return tuple(map(adopt, results))
        return adopt(results).clone() if self._resizable else adopt(results)

    def _specs(self, arguments: Sequence[Any]) -> Any:
        inputs = tuple([(x.shape, x.dtype) for x in arguments[self._tensors]])
        options = tuple([tuple(x) if isinstance(x, list) else x for x in arguments[self._options]])
        try:
            return _infer(self._kernel, inputs, options)
        except sw.Error as error:
            raise as_runtime_error(error) from None

    def _empty_results(self, arguments: Sequence[Any]) -> Any:
        return _allocate(arguments[0], self._specs(arguments))

    def _fake(self, *arguments: Any) -> Any:
        if _is_symbolic(arguments):
            if self._symbolic is not None:
                return _allocate(arguments[0], self._symbolic(*arguments))
            arguments = _specialised(arguments)
        return self._empty_results(arguments)

    def _vmap(self, info: Any, dims: Sequence[Any], *arguments: Any) -> Any:
        tensors, options = arguments[self._tensors], arguments[self._options]
        if not _is_symbolic(arguments):  # or an axis out of range could land on the mapped one
            entries = [
                Spec(tuple(n for axis, n in enumerate(x.shape) if axis != dim), x.dtype)
                for x, dim in zip(tensors, dims, strict=False)
            ]
            self._specs((*entries, *options))
        return call_mapped(self._op, self._batched, info.batch_size, dims, tensors, options), 0

    def _records_graph(self, arguments: Sequence[Any]) -> bool:
        return True in [x.requires_grad for x in arguments[self._values]] and torch.is_grad_enabled()

    def _with_own_labels(self, arguments: tuple[Any, ...], copy: Callable[..., Tensor]) -> tuple[Any, ...]:
        if not self._records_graph(arguments):
            return arguments
        labels = arguments[self._values.stop : self._tensors.stop]
        return (*arguments[self._values], *map(copy, labels), *arguments[self._options])

    def _autograd_kernel(self, keys: Any, *arguments: Any) -> Any:
        proceed = functools.partial(_private.call_below_autograd, self._op.default, keys)
        if self._saves_labels:
            arguments = self._with_own_labels(arguments, _snapshot)
        return _private.apply_in_transform(self._apply, *arguments, proceed)

    def _autograd_function(self) -> Any:
        """The node of both routes. Its last argument is the function that computes the results."""
        name, save, rule, forward_rule, values, run = (
            self.name,
            self._save,
            self._backward,
            self._jvp,
            self._values,
            self.run,
        )

        # With `setup_context` as a method, `apply` would inspect the signature on every call.
        def forward(ctx: Any, *inputs: Any) -> Any:
            arguments = inputs[:-1]
            results = inputs[-1](*arguments)
            may_have_tangents = inputs[-1] != run or _private.in_forward_mode()
            if save is not None and (may_have_tangents or True in ctx.needs_input_grad):
                saved = save(*results, *arguments) if type(results) is tuple else save(results, *arguments)
                count = 0
                while count < len(saved) and isinstance(saved[count], Tensor):
                    count += 1
                ctx.save_for_backward(*saved[:count])
                if may_have_tangents:
                    ctx.save_for_forward(*saved[:count])
                ctx.options = saved[count:]
            return results

        def backward(ctx: Any, *result_grads: Tensor) -> tuple[Tensor | None, ...]:
            if rule is None:
                raise NotImplementedError(f"{name}: {_NO_DERIVATIVE}")
            grads = rule(*result_grads, *ctx.saved_tensors, *ctx.options)
            grads = grads if type(grads) is tuple else (grads,)
            return grads + (None,) * (len(ctx.needs_input_grad) - len(grads))

        def jvp(ctx: Any, *tangents: Tensor) -> Any:
            if forward_rule is None:
                raise NotImplementedError(f"{name}: {_NO_DERIVATIVE}")
            arguments = (*tangents[values], *ctx.saved_tensors, *ctx.options)
            if _private.in_function_transform():
                return _private.jvp_in_transform(forward_rule, *arguments)
            return forward_rule(*arguments)

        return node_class(name, forward, backward, jvp)
