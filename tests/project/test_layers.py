"""Includes follow the table of layers in docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SECTION = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
ROWS = [re.findall(r"`(.*?)`", cell) for cell in re.findall(r"^\| (`.*?) \|", SECTION, re.MULTILINE)]
DEPTH = {folder: depth for depth, row in enumerate(ROWS) for folder in row}
BACK_ENDS = ("src/cpu/", "src/cuda/", "src/plugin/")
FAMILIES = re.findall(r"`(\w+)`", SECTION.split("operator families are")[1].split(";")[0])

# The two that the page explains.
FREE_FILES = {"src/builtins.cpp"}
UPWARD_INCLUDES = {("src/autograd/backward.cpp", "src/ops/internal.h")}

# Clients use the public headers and src/base. These look inside a tensor, for its stream and to import an
# array with one allocation, and into the registry, to wait for plug-ins at exit without loading more.
CLIENTS = ("compat/", "python/")
PRIVATE_INCLUDES = {
    ("python/src/values.h", "src/tensor/tensor_data.h"),
    ("python/src/exchange/import_numpy.cpp", "src/tensor/tensor_data.h"),
    ("python/src/bind_plugins.cpp", "src/runtime/registry.h"),
}

# They show what can be done from outside.
OUTSIDERS = ("bench/", "examples/", "plugins/")


def depth_of(path):
    return DEPTH.get(
        max((folder for folder in DEPTH if path.startswith(folder + "/")), key=len, default=None)
    )


def back_end_of(path):
    return next((folder for folder in BACK_ENDS if path.startswith(folder)), None)


def family_of(path):
    """The family's place in the list, or -1 for what a back end's families share.

    The CPU's loops for the searches come after all operators.
    """
    folder = path.split("/")[2]
    shared = "." in folder or f"{back_end_of(path)}{folder}" in DEPTH
    return -1 if shared else [*FAMILIES, "search"].index(folder)


def objection(file, header):
    """Why `file` must not include `header`, or None."""
    if file in FREE_FILES or (file, header) in UPWARD_INCLUDES | PRIVATE_INCLUDES:
        return None
    if file.startswith(CLIENTS):
        return None if header.startswith(("include/", "src/base/")) else "it is neither public nor base"
    if file.startswith(OUTSIDERS):
        return None if header.startswith("include/") else "it is not public"
    own, other = depth_of(file), depth_of(header)
    if own is None or other is None:
        return "the table has no row for one of them"
    if back_end_of(file) and back_end_of(header):
        if back_end_of(file) != back_end_of(header):
            return "it is another back end"
        if family_of(header) > family_of(file):
            return "it belongs to a later family"
    return "it is further down the table" if other > own else None


def includes():
    for folder in ("bench", "compat", "examples", "include", "plugins", "python", "src"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix not in (".c", ".cpp", ".cu", ".cuh", ".h"):
                continue
            for name in re.findall(r'^#\s*include ["<](.*?)[">]', path.read_text(), re.MULTILINE):
                beside = [path.parent / name] if ".." in name else []
                for header in [*beside, ROOT / "include" / name, ROOT / "src" / name]:
                    if header.is_file():
                        yield str(path.relative_to(ROOT)), str(header.resolve().relative_to(ROOT))


def test_includes_follow_the_layers():
    pairs = set(includes())
    assert pairs > UPWARD_INCLUDES | PRIVATE_INCLUDES
    assert {pair: reason for pair in sorted(pairs) if (reason := objection(*pair))} == {}


def test_only_the_bindings_of_values_look_inside_a_tensor():
    """values.h shows the inside to all that include it."""
    sources = (path for path in (ROOT / "python/src").rglob("*") if path.is_file())
    users = {path.name for path in sources if re.search(r"(?<!::)\bdetail::", path.read_text())}
    assert users <= {"values.h", "values.cpp", "bind_values.cpp", "import_numpy.cpp"}


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("include/sternway/ops.h", "src/base/check.h"),
        ("src/runtime/context.cpp", "src/tensor/watch.h"),
        ("src/cuda/sums/add.cu", "src/cpu/sums/loops/sums.h"),
        ("src/cpu/softmax/softmax.cpp", "src/cpu/ctc/sequence.h"),
        ("src/cpu/parallel.cpp", "src/cpu/copy/copy.h"),
        ("src/cuda/device/launch.cuh", "src/cuda/copy/transpose.h"),
        ("src/dispatch/operator.cpp", "src/ops/builtin.h"),
        ("src/unlisted/new.cpp", "src/base/check.h"),
        ("python/src/bind_operators.cpp", "src/runtime/registry.h"),
        ("examples/values/main.cpp", "src/base/check.h"),
    ],
)
def test_a_breach_is_caught(file, header):
    assert objection(file, header)
