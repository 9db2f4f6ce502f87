import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """Inductor's cache does not notice a change to an operator's gradient rule."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture
def run_python():
    """Runs Python in the folder of test programs, and returns its output if it succeeds."""

    def run(*arguments):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=Path(__file__).parent / "programs",
            capture_output=True,
            text=True,
            timeout=600,  # only to turn a deadlock into a failure
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
