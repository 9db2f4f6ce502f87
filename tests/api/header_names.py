"""What the public C and C++ headers declare, one line per promise, read from Clang's syntax tree."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl"}
C_HEADERS = ["include/sternway/plugin.h", "compat/warpctc/ctc.h", "compat/warpctc/rnnt.h"]


def cpp_names(root: Path) -> set[str]:
    headers = set(root.glob("include/sternway/**/*.h")) - {root / name for name in C_HEADERS}
    return names(root, sorted(headers), ["-xc++", "-std=c++20"], ["-Xclang", "-ast-dump-filter=sternway"])


def c_names(root: Path) -> set[str]:
    return names(root, [root / name for name in C_HEADERS], ["-xc", "-std=c11"], [])


def clang(flags: list[str], source: str) -> str:
    return subprocess.check_output(["clang", *flags, "-"], input=source, text=True)


def names(root: Path, headers: list[Path], language: list[str], only_ours: list[str]) -> set[str]:
    # Preprocessed first, so that every position in the tree is an offset into one text.
    includes = "".join(f'#include "{header}"\n' for header in headers)
    lines, found, is_ours = [], set(), False
    for line in clang([*language, f"-I{root}/include", "-E", "-dD"], includes).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_ours = Path(marker[1]).is_relative_to(root)
        elif not line.startswith("#"):
            lines.append((line + "\n", is_ours))
        elif is_ours and re.match(r"#define \S+ +\S", line):
            found.add(" ".join(line.split()))
    source = "".join(line for line, _ in lines)
    ours = b"".join(bytes([is_ours]) * len(line.encode()) for line, is_ours in lines)

    dump = clang([*language, "-w", "-fsyntax-only", "-Xclang", "-ast-dump=json", *only_ours], source)
    trees = [json.loads(text) for text in re.findall(r"^\{$.*?^\}$", dump, re.MULTILINE | re.DOTALL)]
    declarations = trees if only_ours else trees[0]["inner"]
    reader = Reader(source.encode())
    for node in declarations:
        if "offset" in node["loc"] and ours[node["loc"]["offset"]]:
            found.update(line.replace("sternway::", "") for line in reader.promises(node, ""))
    return found


def children(node: Node, *endings: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind", "").endswith(endings or "")]


def type_of(node: Node) -> str:
    return re.sub(
        r"\w*::\((unnamed|anonymous)[^)]*\)|\((unnamed|anonymous)[^)]*\)", "{}", node["type"]["qualType"]
    )


class Reader:
    def __init__(self, source: bytes) -> None:
        self.source = source

    def text(self, node: Node, start: int | None = None) -> str:
        begin, end = node["range"]["begin"], node["range"]["end"]
        words = self.source[start or begin["offset"] : end["offset"] + end["tokLen"]]
        return " ".join(words.decode().split())

    def initial_value(self, node: Node) -> str:
        """Of a variable, a field or a parameter."""
        if "init" not in node and "hasInClassInitializer" not in node:
            return ""
        after_name = self.text(node, node["loc"]["offset"] + node["loc"]["tokLen"])
        return " = " + re.sub(r"^[^={]*= *", "", after_name)

    def promises(self, node: Node, scope: str) -> Iterator[str]:
        kind, name = node["kind"], scope + node.get("name", "")
        if node.get("isImplicit") or node.get("name") == "detail":
            return
        if kind == "NamespaceDecl":
            for child in children(node, "Decl"):
                yield from self.promises(child, name + "::")
        elif kind.endswith("TemplateDecl"):
            for pattern in children(node, "RecordDecl", *FUNCTIONS)[:1]:
                yield from self.promises(pattern, scope)
        elif kind in FUNCTIONS:
            yield self.function(node, name)
        elif kind == "EnumDecl":
            yield from self.enum(node, name)
        elif kind.endswith("RecordDecl"):
            if node.get("completeDefinition"):
                yield from self.record(node, name)
        elif kind in ("TypedefDecl", "TypeAliasDecl"):
            yield f"{name}: alias of {type_of(node)}"
        elif kind == "VarDecl":
            yield name + self.initial_value(node)

    def function(self, node: Node, name: str) -> str:
        parameters = [type_of(child) + self.initial_value(child) for child in children(node, "ParmVarDecl")]
        result, _, rest = type_of(node).partition("(")
        traits = [trait for trait in ("virtual", "explicitlyDeleted") if node.get(trait)]
        traits += [node["storageClass"]] if "storageClass" in node else []
        traits += re.findall(r"^explicit\b", self.text(node))
        traits += re.findall(r"\b(?:const|noexcept)\b", rest.rpartition(")")[2])
        return ", ".join([f"{name}({', '.join(parameters)}) -> {result.strip()}", *traits])

    def enum(self, node: Node, name: str) -> Iterator[str]:
        if "scopedEnumTag" in node:
            yield f"{name}: enum class of {node['fixedUnderlyingType']['qualType']}"
            name += "::"
        value = -1
        for constant in children(node, "EnumConstantDecl"):
            given = re.search(r'"value": "(-?\d+)"', json.dumps(children(constant, "Expr")))
            value = int(given[1]) if given else value + 1
            yield f"{name}{constant['name']} = {value}"

    def record(self, node: Node, name: str) -> Iterator[str]:
        name = name if "name" in node else name + "{}"
        # A new pure virtual function breaks every class that derives from this one.
        traits = [f"base {base['access']} {type_of(base)}" for base in node.get("bases", [])]
        traits += sorted(f"must override {child['name']}" for child in children(node) if child.get("pure"))
        traits += ["aggregate"] if node.get("definitionData", {}).get("isAggregate") else []
        yield ", ".join([f"{name}: {node['tagUsed']}", *traits])
        is_public, position = node["tagUsed"] != "class", 0
        for child in children(node, "Decl"):
            if child["kind"] == "AccessSpecDecl":
                is_public = child["access"] != "private"
            elif is_public and child["kind"] == "FieldDecl":
                field = f"{type_of(child)} {child.get('name', '')}".strip()
                yield f"{name}: field {position:02} is {field}{self.initial_value(child)}"
                position += 1
            elif is_public:
                yield from self.promises(child, name + "::")
