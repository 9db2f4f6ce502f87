"""Replaces functions in other libraries' modules, now or when those are imported, and puts them back."""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from sternway.torch import _private

# From the original function, makes the one that takes its calls.
Router = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]


class Target(NamedTuple):
    """A function, in the module that defines it and then in those that import it by name."""

    name: str
    modules: tuple[str, ...]
    router: Router

    def replace(self, old: object, new: object) -> None:
        for module in map(sys.modules.get, self.modules):
            if getattr(module, self.name, None) is old:
                setattr(module, self.name, new)


class _Routed(_private.FunctionObject):
    """Stands in for a function.

    It is an object so that it can equal that function: a `__torch_function__` table must find its entry
    whether it was filled before or after the patch.
    """

    # TorchScript compiles only functions. It takes this for one, and asks `__prepare_scriptable__`.
    __class__ = types.FunctionType  # type: ignore[assignment]
    __wrapped__: Callable[..., Tensor]

    def __init__(self, target: Target, original: Callable[..., Tensor]) -> None:
        super().__init__(target.router(original))
        functools.update_wrapper(self, original)
        self.target = target
        self.patch_count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)  # `__code__`, `__defaults__` and the like

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __prepare_scriptable__(self) -> Callable[..., Tensor]:
        return self.__wrapped__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.target.modules[0]}:{self.target.name}",)


class Patch:
    """What `patch` returns. The original functions are back once every patch has left its `with` block."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = targets
        self._routed: list[_Routed] = []
        self.__enter__()

    def __enter__(self) -> None:
        if self not in _LateImports.patches:
            _LateImports.watch(self)
            for target in self._targets:
                self.apply_to(target.modules[0])

    def __exit__(self, *exception: object) -> None:
        _LateImports.unwatch(self)
        while self._routed:
            routed = self._routed.pop()
            routed.patch_count -= 1
            if routed.patch_count == 0:
                routed.target.replace(routed, routed.__wrapped__)
                setattr(sys.modules[routed.target.modules[0]], routed.target.name, routed.__wrapped__)

    def targets_in(self, module: str) -> list[Target]:
        return [target for target in self._targets if target.modules[0] == module]

    def apply_to(self, module: str) -> None:
        """Does nothing if `module` is not imported, or is of a version without the function."""
        for target in self.targets_in(module):
            if (current := getattr(sys.modules.get(module), target.name, None)) is not None:
                routed = current if type(current) is _Routed else _Routed(target, current)
                routed.patch_count += 1
                target.replace(current, routed)
                self._routed.append(routed)


class _LateImports:
    """An import hook that applies the open patches to a module as soon as it has run.

    Importing the libraries beforehand would cost seconds, and fix their settings before the user makes them.
    """

    patches: ClassVar[list[Patch]] = []

    @classmethod
    def watch(cls, patch: Patch) -> None:
        cls.patches.append(patch)
        if cls not in sys.meta_path:
            sys.meta_path.insert(0, cls)

    @classmethod
    def unwatch(cls, patch: Patch) -> None:
        if patch in cls.patches:
            cls.patches.remove(patch)
        if not cls.patches and cls in sys.meta_path:
            sys.meta_path.remove(cls)

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(patch.targets_in(name) for patch in cls.patches):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_patch(module: types.ModuleType) -> None:
                run(module)
                for patch in cls.patches:
                    patch.apply_to(module.__name__)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec
