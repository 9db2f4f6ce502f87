"""Calls a user's joiner in pieces, now and again in `backward`, as if it had been called once."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from sternway.torch._bridge import BadTypeError, BadValueError


class Joiner:
    """A joiner module, with the parameters, modes, autocast and random numbers that it has now.

    Making one tries the module on a few made-up nodes. That changes neither it nor the random generators.

    Attributes:
        parameters: What `__call__` takes stand-ins for.
        width, dtype: Of its rows of logits.
        is_random: It draws random numbers, as dropout does. Only the same call then gives the same result.
    """

    def __init__(self, module: Module, encoded: Tensor, predicted: Tensor) -> None:
        self._module = module
        self._device = encoded.device
        self.parameters = list(module.parameters())
        numbers = {parameter: number for number, parameter in enumerate(self.parameters)}
        self._numbers = {name: numbers[each] for name, each in _slots(module, Module.named_parameters)}
        self._modes = [(part, part.training) for part in module.modules()]
        kind = self._device.type
        self._autocast = (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        self._generators = [torch.default_generator]
        if encoded.is_cuda:
            self._generators.append(torch.cuda.default_generators[encoded.get_device()])

        buffers = dict(_slots(module, Module.named_buffers))
        self._buffers = {name: buffer.clone() for name, buffer in buffers.items()}
        self.is_random, self._seed = False, 0
        logits = self._try_out(encoded, predicted)
        self.width, self.dtype = logits.shape[-1], logits.dtype
        self._buffers = buffers
        if self.is_random:
            self._seed = int(torch.randint(2**62, (), device="cpu"))

    def __call__(
        self, parameters: Sequence[Tensor], encoded: Tensor, predicted: Tensor, number: int
    ) -> Tensor:
        """Calls with the same `number` draw the same random numbers."""
        with self._seeded(self._seed + number) if self.is_random else contextlib.nullcontext():
            return self._call(parameters, encoded, predicted)

    @contextlib.contextmanager
    def in_its_modes(self) -> Iterator[None]:
        """Undoes, for a while, any `train()` or `eval()` since this object was made."""
        changed = [part for part, training in self._modes if part.training != training]
        try:
            for part in changed:
                part.training = not part.training
            yield
        finally:
            for part in changed:
                part.training = not part.training

    def _call(self, parameters: Sequence[Tensor], encoded: Tensor, predicted: Tensor) -> Tensor:
        state = {name: parameters[number] for name, number in self._numbers.items()} | self._buffers
        # Autocast's cache would share one cast of a weight between graphs that are freed one by one.
        with torch.autocast(*self._autocast, cache_enabled=False):
            logits: Tensor = torch.func.functional_call(
                self._module, state, (encoded, predicted), tie_weights=False
            )
        return logits

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        states = [generator.get_state() for generator in self._generators]
        try:
            for generator in self._generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)

    def _try_out(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """Checks that a node's logits depend on its own inputs and the parameters alone, and returns some.

        It calls the module twice on 2 x 2 x 2 nodes, of which only the first keeps its inputs.
        """
        parameters = [parameter.detach() for parameter in self.parameters]
        first_nodes = []
        for others in (1.0, -3.0):
            with self._seeded(0), torch.enable_grad():
                before = [generator.get_state() for generator in self._generators]
                logits = self._call(
                    parameters, _made_up(encoded, others)[:, :, None], _made_up(predicted, others)[:, None]
                )
                self.is_random = any(
                    not each.get_state().equal(state)
                    for each, state in zip(self._generators, before, strict=True)
                )
            _check_result(logits)
            first_nodes.append(logits[0, 0, 0].float().nan_to_num(0, 0, 0))
        one, other = first_nodes
        # A joiner that routes nodes between experts may round differently.
        if (one - other).abs().max() > torch.finfo(logits.dtype).eps ** 0.5 * one.abs().max():
            raise BadValueError(
                "joint_rnnt_loss: the joiner mixes nodes, as batch norm does in training, so it cannot be "
                "run in pieces; use a layer norm, or call rnnt_loss on its whole output"
            )
        return logits


def _slots(module: Module, members: Callable[..., Iterator[tuple[str, Any]]]) -> Iterator[tuple[str, Any]]:
    """One name for each place that holds a parameter or a buffer, with what it holds.

    A layer that is used twice has two names for one place. Given both, `functional_call` would leave the
    stand-in there for good.
    """
    for prefix, part in module.named_modules():
        yield from members(part, prefix, recurse=False, remove_duplicate=False)


def _made_up(model: Tensor, others: float) -> Tensor:
    """[2, 2, H] like `model`, with all but the first row multiplied by `others`."""
    rows = torch.arange(4 * model.shape[-1], device=model.device).sin().view(4, -1)
    rows[1:] *= others
    return rows.view(2, 2, -1).to(model.dtype)


def _check_result(logits: Tensor) -> None:
    if not (isinstance(logits, Tensor) and logits.is_floating_point()):
        raise BadTypeError("joint_rnnt_loss: the joiner must return one floating tensor of logits")
    if logits.shape[:-1] != (2, 2, 2) or logits.shape[-1] == 0:
        raise BadValueError(
            f"joint_rnnt_loss: the joiner gave shape {list(logits.shape)} for inputs [2, 2, 1, H1] and "
            "[2, 1, 2, H2], but must broadcast them and give [2, 2, 2, V]"
        )
    if logits.requires_grad:
        raise BadValueError(
            "joint_rnnt_loss: the joiner uses a tensor that needs a gradient but is not among its "
            "parameters(); register it, or the module that owns it, with the joiner"
        )
