"""The manual's Python samples run, and its C and C++ samples compile."""

import os
import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

import sternway

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
PAGES += sorted(ROOT.glob("plugins/*/README.md"))
FRAMEWORKS = ("jax", "paddle", "torch", "transformers")
COMPILERS = {"c": ["cc", "-xc", "-std=c11"], "cpp": ["c++", "-xc++", "-std=c++20"]}


def samples(language):
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(rf"^ *```{language}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(language, textwrap.dedent(block[1]), id=f"{page.relative_to(ROOT)}:{line}")


def run_python(code, folder):
    """Each sample stands alone, in an empty folder but for a link to the build."""
    package = Path(sternway.__file__).absolute().parent
    (folder / "build").symlink_to(package.parents[1])
    (folder / "sample.txt").write_text(code)
    command = [sys.executable, *(["-m", "doctest"] if code.startswith(">>>") else []), "sample.txt"]
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


def compile_only(language, code):
    command = [*COMPILERS[language], "-fsyntax-only", "-pedantic-errors", f"-I{ROOT}/include", "-"]
    return subprocess.run(command, input=code, capture_output=True, text=True)


@pytest.mark.parametrize(("language", "code"), list(samples("python")))
def test_a_python_sample_runs(language, code, tmp_path):
    for name in FRAMEWORKS:
        if re.search(rf"^(>>> )?(import|from) (sternway\.)?{name}\b", code, re.MULTILINE) and not find_spec(
            name
        ):
            pytest.skip(f"{name} is not installed")
    done = run_python(code, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("language", "code"), [*samples("c"), *samples("cpp")])
def test_a_compiled_sample_compiles(language, code):
    done = compile_only(language, code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("code", ["undefined_name\n", ">>> 1 + 1\n3\n"])
def test_a_wrong_sample_fails(code, tmp_path):
    assert run_python(code, tmp_path).returncode != 0
    assert compile_only("c", code).returncode != 0
