import subprocess
import sys
import textwrap

import pytest

import sternway as sw


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def paddle():
    module = pytest.importorskip("paddle")
    module.set_device("cpu")
    return module


@pytest.fixture
def jax_on_cpu():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.fixture
def bfloat16():
    return pytest.importorskip("ml_dtypes").bfloat16


@pytest.fixture
def restores_threads():
    before = sw.get_num_threads()
    yield
    sw.set_num_threads(before)


@pytest.fixture
def run_program():
    """Runs source text in a fresh interpreter, which must end cleanly, and returns what it printed."""

    def run(source):
        command = [sys.executable, "-c", textwrap.dedent(source)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
