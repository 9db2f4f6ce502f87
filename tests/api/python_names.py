"""What the Python package exports, read from its source; test_surface.py holds the stub to the extension."""

import ast
from collections.abc import Iterator
from pathlib import Path


def python_names(root: Path) -> set[str]:
    package = Package(root / "python")
    found = set()
    for module, tree in package.modules.items():
        if "._" in module:
            continue
        for name in exports(tree, package):
            found.update(package.promises(module, name, f"{module}.{name}"))
    return found


def exports(tree: ast.Module, package: "Package") -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.Assign) and name_of(node) == "__all__":
            yield from ast.literal_eval(node.value)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            yield from (
                name for name in map(name_of, package.modules[node.module].body) if name[:1].isalpha()
            )
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names if alias.asname == alias.name)


def name_of(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    if isinstance(node, ast.AnnAssign):
        return ast.unparse(node.target)
    return getattr(node, "name", "")


def signature(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    kinds = {"property", "staticmethod", "classmethod"} & set(map(ast.unparse, function.decorator_list))
    return ", ".join([f"({ast.unparse(function.args)})", *kinds])


class Package:
    def __init__(self, folder: Path) -> None:
        self.modules = {}
        for path in folder.glob("sternway/**/*.py*"):
            if path.suffix in (".py", ".pyi"):
                name = ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
                self.modules[name] = ast.parse(path.read_text())

    def definitions(self, module: str, name: str) -> list[tuple[str, ast.stmt]]:
        """Each overload of `name`, with the module that holds it."""
        body = self.modules[module].body
        for node in body:
            if isinstance(node, ast.ImportFrom) and node.module in self.modules:
                if node.names[0].name == "*" and (starred := self.definitions(node.module, name)):
                    return starred
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return self.definitions(node.module, alias.name)
        return [(module, node) for node in body if name_of(node) == name]

    def promises(self, module: str, name: str, path: str) -> Iterator[str]:
        definitions = self.definitions(module, name)
        if not definitions:
            raise LookupError(f"{path} is exported, but not defined")
        for home, node in definitions:
            if isinstance(node, ast.ClassDef):
                yield f"{path}: class"
                yield from self.members(home, node, path)
            else:
                yield path + (signature(node) if isinstance(node, ast.FunctionDef) else "")

    def members(self, module: str, definition: ast.ClassDef, path: str) -> Iterator[str]:
        for base in map(ast.unparse, definition.bases):
            if not base.startswith("_"):
                yield f"{path}: base {base}"
                continue
            for home, node in self.definitions(module, base):
                yield from self.members(home, node, path)
        # The order of the fields is that of the constructor's parameters.
        marks = map(ast.unparse, definition.bases + definition.decorator_list)
        is_record = any("NamedTuple" in mark or "dataclass" in mark for mark in marks)
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)] if is_record else []
        for node in definition.body:
            name = name_of(node)
            if not name or (name.startswith("_") and not name.endswith("__")):
                continue
            if node in fields:
                default = f" = {ast.unparse(node.value)}" if node.value else ""
                yield f"{path}: field {fields.index(node):02} is {name}{default}"
            else:
                yield f"{path}.{name}" + (signature(node) if isinstance(node, ast.FunctionDef) else "")
