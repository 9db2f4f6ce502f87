"""Calls a user's joiner in pieces, now and again in `backward`, as if it had been called once."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from sternway.torch._bridge import BadValueError
from sternway.torch._private import without_parametrization_cache
from sternway.torch._probe import probe

# Older versions cannot turn the compiler off. There `backward` finds out if a recompiled joiner differs.
_set_compiler_stance = getattr(torch.compiler, "set_stance", contextlib.nullcontext)


class Joiner:
    """A joiner module, with the parameters, buffers, modes, autocast and random numbers that it has now.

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
        if any(map(torch.nn.parameter.is_lazy, self.parameters)):
            raise BadValueError("joint_rnnt_loss: the joiner has lazy parameters; call it once first")
        numbers = {parameter: number for number, parameter in enumerate(self.parameters)}
        self._numbers = {name: numbers[each] for name, each in _slots(module, Module.named_parameters)}
        self._modes = [(part, part.training) for part in module.modules()]
        kind = self._device.type
        self._autocast = (kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
        self._generators = [torch.default_generator]
        if encoded.is_cuda:
            self._generators.append(torch.cuda.default_generators[encoded.get_device()])

        self._buffers = {name: buffer.clone() for name, buffer in _slots(module, Module.named_buffers)}
        self.is_random = False
        logits = probe(self._probing_call, self._named(self.parameters), self._buffers, encoded, predicted)
        self.width, self.dtype = logits.shape[-1], logits.dtype
        self._seed = int(torch.randint(2**62, (), device="cpu")) if self.is_random else 0

    def __call__(
        self, parameters: Sequence[Tensor], encoded: Tensor, predicted: Tensor, number: int
    ) -> Tensor:
        """Calls with the same `number` draw the same random numbers."""
        with self._seeded(self._seed + number) if self.is_random else contextlib.nullcontext():
            return self._call(self._named(parameters) | self._buffers, encoded, predicted)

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

    def _named(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        return {name: parameters[number] for name, number in self._numbers.items()}

    def _call(self, state: dict[str, Tensor], encoded: Tensor, predicted: Tensor) -> Tensor:
        # Either cache would share a weight between graphs that are freed one by one, or keep a stand-in.
        with torch.autocast(*self._autocast, cache_enabled=False), without_parametrization_cache():
            logits: Tensor = torch.func.functional_call(
                self._module, state, (encoded, predicted), tie_weights=False
            )
        return logits

    def _probing_call(self, state: dict[str, Tensor], encoded: Tensor, predicted: Tensor) -> Tensor:
        """Also sets `is_random`."""
        with self._seeded(0):
            before = [generator.get_state() for generator in self._generators]
            logits = self._call(state, encoded, predicted)
            after = [generator.get_state() for generator in self._generators]
        self.is_random = not all(map(torch.equal, before, after))
        return logits

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Also turns the compiler off: its random numbers differ, and it may serve only one of the passes."""
        states = [generator.get_state() for generator in self._generators]
        try:
            for generator in self._generators:
                generator.manual_seed(seed)
            with _set_compiler_stance("force_eager"):
                yield
        finally:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)


def _slots(module: Module, members: Callable[..., Iterator[tuple[str, Any]]]) -> Iterator[tuple[str, Any]]:
    """One name for each place that holds a parameter or a buffer, with what it holds.

    A layer that is used twice has two names for one place. Given both, `functional_call` would leave the
    stand-in there for good.
    """
    for prefix, part in module.named_modules():
        yield from members(part, prefix, recurse=False, remove_duplicate=False)
