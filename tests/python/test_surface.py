"""The type stub and the reference page say what the extension does."""

import ast
import re
import runpy
from pathlib import Path

import pytest

import sternway as sw
from numpy_reference import DTYPES, FLOATING
from sternway import _core

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
STUB = ast.parse(Path(sw.__file__).with_name("_core.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}
del CLASSES["_SupportsDLPack"]

# What Python and nanobind put into every module or class.
IMPLICIT = {
    *("__cached__", "__doc__", "__file__", "__loader__", "__module__", "__name__", "__package__", "__spec__"),
    *("__buffer__", "__init__", "__new__", "__repr__", "__weakref__"),
}


def declared(scope):
    names = {node.name for node in scope.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names |= {node.target.id for node in scope.body if isinstance(node, ast.AnnAssign) and node.value is None}
    return names - {"_SupportsDLPack"}


def parameters(function):
    """The parameter list without its annotations."""
    arguments = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(arguments)


SCOPES = [(STUB, _core)] + [(node, getattr(_core, name)) for name, node in CLASSES.items()]


@pytest.mark.parametrize(("scope", "real"), SCOPES, ids=["module", *CLASSES])
def test_the_stub_matches_the_extension(scope, real):
    assert declared(scope) - IMPLICIT == set(vars(real)) - IMPLICIT
    for node in scope.body:
        if not isinstance(node, ast.FunctionDef):
            continue
        member = getattr(real, node.name)
        is_property = "property" in map(ast.unparse, node.decorator_list)
        assert is_property == isinstance(member, property), node.name
        if not is_property:
            signature = member.__doc__.splitlines()[0]
            assert parameters(node) == parameters(ast.parse(f"def {signature}: ...").body[0])


def test_the_stub_has_what_make_stub_writes():
    script = runpy.run_path(str(PAGE.parents[1] / "scripts/operator_stub.py"))
    written = script["STUB"].read_text().split(script["MARK"])[1]
    assert ast.dump(ast.parse(written)) == ast.dump(ast.parse("".join(script["derived_declarations"]())))


def test_every_public_name_is_exported_and_documented():
    assert {name for name in vars(_core) if not name.startswith("_")} <= set(vars(sw))
    page = PAGE.read_text()
    assert [name for name in sw.__all__ if not re.search(rf"\b{name}\b", page)] == []


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_the_support_table_lists_every_kernel(backend):
    registered = {kernel for kernel in sw.kernels() if kernel.backend == backend}
    if backend == "cuda" and not registered:
        pytest.skip("this build has no CUDA back end")
    complex_dtypes = ["complex64", "complex128"]
    every = [*DTYPES, *complex_dtypes, "float8_e4m3fn", "float8_e5m2"]
    groups = {"all": every, "all but bool": every[1:], "floating": FLOATING, "complex": complex_dtypes}
    listed = set()
    for row in re.findall(r"^\| `.*", PAGE.read_text().split("## Kernels")[1], re.MULTILINE):
        ops, layouts, cpu, cuda = (cell.strip() for cell in row.strip("|").split("|"))
        listed |= {
            sw.Kernel(op, backend, layout, dtype)
            for op in re.findall(r"\w+", ops)
            for layout in re.findall(r"\w+", layouts)
            for group in (cpu if backend == "cpu" else cuda).split(", ")
            for dtype in groups.get(group, [group])
        }
    assert listed == registered


def test_operators_describe_themselves():
    described = {operator.name: operator for operator in sw.operators()}
    assert set(described) == {kernel.op for kernel in sw.kernels()}
    softmax = described["softmax"]
    assert (softmax.inputs, softmax.outputs, softmax.attributes) == (["x"], ["out"], ["axis", "safe"])
    assert softmax.differentiable
    assert not described["ctc_loss_hvp"].differentiable
    assert all(operator.summary for operator in described.values())
