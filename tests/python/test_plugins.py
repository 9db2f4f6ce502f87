"""Plug-ins from Python. A plug-in stays loaded, so each test has an interpreter of its own."""

import os
import shutil
import textwrap
from pathlib import Path

import pytest

from sternway import _core

BUILD = Path(_core.__file__).parents[2]
EXAMPLE = BUILD / "examples/plugin/libsternway_example_plugin.so"
PROBE = BUILD / "tests/plugin/libsternway_probe_plugin.so"
NOT_A_PLUGIN = BUILD / "tests/plugin/libsternway_not_a_plugin.so"

pytestmark = pytest.mark.skipif(
    not (BUILD / "tests/plugin").is_dir(), reason="the test plug-ins are only in a build folder with tests"
)

PRELUDE = f"""
import os, pathlib
import numpy as np
import sternway as sw
EXAMPLE, PROBE, NOT_A_PLUGIN = {str(EXAMPLE)!r}, {str(PROBE)!r}, {str(NOT_A_PLUGIN)!r}

def raised(action, *arguments):
    try:
        action(*arguments)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""


@pytest.fixture
def run(run_program):
    return lambda source: run_program(PRELUDE + textwrap.dedent(source))


def test_values_and_the_tape_agree_with_numpy(run):
    run("""
        assert not any(device.startswith("example") for device in sw.devices())
        assert sw.load_plugin(pathlib.Path(EXAMPLE)) == sw.load_plugin(EXAMPLE) == ["example:0"]
        assert sw.devices()[-1] == "example:0"
        assert sw.Kernel("logsumexp_grad", "example", "ragged", "float32") in sw.kernels()

        data = np.random.default_rng(0).normal(size=(5, 7))
        shares = np.exp(data) / np.exp(data).sum(-1, keepdims=True)
        x = sw.tensor(data, device="example:0", requires_grad=True)
        sw.logsumexp(x, -1).backward()
        assert x.grad.device == "example:0" and "example:0" in repr(x)
        close = lambda got, expected: np.allclose(got, expected, rtol=1e-13, atol=0)  # a few roundings
        assert close(x.grad.numpy(), shares)
        ragged = sw.softmax(sw.Ragged(x, [0, 2, 5]))
        assert ragged.row_splits == [[0, 2, 5]] and close(np.asarray(ragged.values), shares)
        sparse = sw.assign(sw.SelectedRows([4, 0, 4, 1, 2], x, 9))
        assert sparse.rows == [4, 0, 4, 1, 2] and (sparse.values.numpy() == data).all()
        assert sw.tensor(x, "int8", "cpu").numpy().tolist() == data.astype("int8").tolist()
        assert sw.softmax(sw.zeros([4], device="example:0")).numpy().tolist() == [0.25] * 4

        assert isinstance(raised(x.grad.__dlpack__), BufferError)
        assert "on cpu" in str(raised(sw.softmax_grad, x, data))
        assert (x.to("cpu").to("example:0").numpy() == data).all()
    """)


def test_what_is_missing_raises_unless_the_user_opts_in(run, monkeypatch):
    run("""
        x = sw.tensor([1.0, 2.0, 3.0], device=sw.load_plugin(EXAMPLE)[0], requires_grad=True)
        error = raised(sw.frame, x, 2, 1)
        assert isinstance(error, sw.TypeError) and "softmax" in str(error) and not sw.get_cpu_fallback()
        sw.set_cpu_fallback(True)
        y = sw.frame(x, 2, 1)
        y.backward()
        assert (y.device, y.numpy().tolist()) == ("example:0", [[1, 2], [2, 3]])
        assert x.grad.numpy().tolist() == [1, 2, 1]
    """)
    monkeypatch.setenv("STERNWAY_CPU_FALLBACK", "1")
    assert run("print(sw.get_cpu_fallback())") == "True"


def test_each_bad_plugin_has_its_own_error(run, tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    (tmp_path / "cut.so").write_bytes(EXAMPLE.read_bytes()[:5000])
    shutil.copy(EXAMPLE, tmp_path / "twin.so")
    run(f"""
        os.chdir({str(tmp_path)!r})
        sw.load_plugin(EXAMPLE)
        before = sw.devices(), sw.kernels()
        for path, variant, kind, words in [
            ("absent.so", "", sw.PluginNotFoundError, "'absent.so' was not found"),
            (b"\\xff.so", "", sw.PluginNotFoundError, "was not found"),
            ("text.so", "", sw.InvalidPluginError, "cannot be loaded as a library"),
            ("cut.so", "", sw.InvalidPluginError, "cut short"),
            (NOT_A_PLUGIN, "", sw.InvalidPluginError, "sternway_plugin_entry"),
            (PROBE, "too_short", sw.InvalidPluginError, "lacks"),
            (PROBE, "version_2", sw.PluginVersionError, "version 2"),
            (PROBE, "no_driver", sw.PluginStartError, "the driver is missing"),
            ("twin.so", "", sw.PluginError, "has taken that name"),
            (EXAMPLE + "\\0", "", sw.ValueError, "null character"),
            (7, "", sw.TypeError, "path"),
        ]:
            os.environ["PROBE_VARIANT"] = variant
            error = raised(sw.load_plugin, path)
            assert type(error) is kind and words in str(error), error
            assert (sw.devices(), sw.kernels()) == before
        assert isinstance(raised(sw.load_plugin, "absent.so"), FileNotFoundError)
    """)


def test_older_and_newer_tables_work(run):
    run("""
        for name in ["older", "newer"]:
            os.environ["PROBE_VARIANT"] = name
            assert sw.load_plugin(PROBE) == [f"{name}:0", f"{name}:1"]
        x = sw.zeros([2], device="older:1").to("newer:0")
        assert sw.softmax(x).numpy().tolist() == sw.softmax(x.to("older:0")).numpy().tolist() == [0.5, 0.5]
    """)


def test_a_driver_may_fork_while_it_starts(run, monkeypatch):
    monkeypatch.setenv("PROBE_VARIANT", "forks")
    assert run("print(sw.zeros([1], device=sw.load_plugin(PROBE)[0]).numpy())") == "[0.]"


def test_a_process_has_a_limit_of_plugins(run):
    run("""
        for number in range(29):
            os.environ["PROBE_VARIANT"] = f"probe{number}"
            last = sw.load_plugin(PROBE)[0]
        assert "29 plug-ins" in str(raised(sw.load_plugin, EXAMPLE))
        assert sw.logsumexp(sw.zeros([1], device=last)).numpy() == 0
    """)


def test_the_environment_names_plugins(run, monkeypatch):
    monkeypatch.setenv("STERNWAY_PLUGINS", f"{EXAMPLE}{os.pathsep}{PROBE}{os.pathsep}")
    assert run("print(sw.devices()[-3:])") == "['example:0', 'probe:0', 'probe:1']"
    monkeypatch.setenv("STERNWAY_PLUGINS", f"absent.so{os.pathsep}{EXAMPLE}")
    run("""
        assert sw.zeros([1], device="example:0").device == "example:0"
        assert isinstance(raised(sw.devices), sw.PluginNotFoundError)
        assert "STERNWAY_PLUGINS" in str(raised(sw.devices))
        assert isinstance(raised(sw.zeros([1]).to, "other:0"), sw.PluginNotFoundError)
    """)


def test_tensors_may_outlive_the_interpreter_but_not_cross_a_fork(run):
    run("""
        import ctypes, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = sw.tensor([1.0, 2.0], device=sw.load_plugin(PROBE)[0], requires_grad=True)
        y = sw.softmax(x)
        if os.fork() == 0:
            refused = "forked" in str(raised(y.numpy))
            del x, y
            sw.empty_cache()
            os._exit(0 if refused and sw.softmax([0.0]).numpy() == 1 else 1)
        assert os.wait()[1] == 0
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(y))
    """)
