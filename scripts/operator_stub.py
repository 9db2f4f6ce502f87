"""Rewrites the operators' part of python/sternway/_core.pyi from the definitions in the built package."""

import inspect
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import sternway as sw
from sternway import _core

STUB = Path(__file__).resolve().parents[1] / "python/sternway/_core.pyi"
MARK = "# `make stub` writes the rest from the operators' definitions.\n"


def declaration(name: str, first: str, others: str, results: list[str]) -> str:
    """One signature. `first` is the type of the first input, and `others` that of the rest."""
    kinds, _ = _core._stub_types(name)
    is_plain = len(results) == 1 and results != ["TensorArray"]
    kinds["out"] = "_Out" if is_plain else "Sequence[_Out] | None"
    parts = []
    for parameter in inspect.signature(getattr(_core, name)).parameters.values():
        tensor = others if parts else first
        tensor += " | None" if parameter.default is None else ""
        kind = kinds[parameter.name]
        annotation = {"tensor": tensor, "tensors": f"Sequence[{tensor}]"}.get(kind, kind)
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parts.append(f"{parameter.name}: {annotation}{default}")
    returned = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    return f"def {name}({', '.join(parts)}) -> {returned}: ...\n"


def overloads(name: str) -> list[str]:
    """One signature for arrays, and one for the other values if they change the type of a result."""
    kinds, layouts = _core._stub_types(name)
    served = {kernel.layout for kernel in sw.kernels() if kernel.op == name}
    value = "_Structured" if served & {"any", "selected_rows"} else "Ragged"
    others = "_Array" if served == {"dense"} else "_AnyValue"

    def results(**types: str) -> list[str]:
        return [{"repeated": "TensorArray", **types}.get(layout, "Tensor") for layout in layouts]

    for_values = results(of_input=value, unknown=f"{value} | Tensor")
    if served == {"dense"} or for_values == results():
        return [declaration(name, others, others, results())]
    both = [declaration(name, value, others, for_values), declaration(name, "_Array", others, results())]
    # An empty list matches either.
    return [f"@overload\n{each}" for each in (both[::-1] if "tensors" in kinds.values() else both)]


def derived_declarations() -> Iterator[str]:
    for operator in sw.operators():
        if getattr(_core, operator.name, None) is _core._function(operator.name):
            yield from overloads(operator.name)


if __name__ == "__main__":
    STUB.write_text(STUB.read_text().split(MARK)[0] + MARK + "".join(derived_declarations()))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", STUB], check=True)
