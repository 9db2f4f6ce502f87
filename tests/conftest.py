"""What every folder of tests has in common."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

HARDWARE = re.compile("GPU|CUDA|instruction set")
ROOT = Path(__file__).parents[1]
SHARED_CASES = ROOT.parent / "shared" / "cases.json"


def pytest_configure():
    """Where bytecode may not be written beside the sources, it goes into the build folder.

    Otherwise each child interpreter would compile PyTorch again, which takes longer than its test.
    """
    if sys.dont_write_bytecode:
        sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / "build" / "bytecode"))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def shared_cases():
    """The cases with exact answers that lie beside the repository, in lists by operator."""
    if not SHARED_CASES.exists():
        pytest.skip("../shared/cases.json is absent")
    cases = {}
    for case in json.loads(SHARED_CASES.read_text()):
        cases.setdefault(case["op"], []).append(case)
    return cases


def pytest_sessionfinish(session):
    """With STERNWAY_REQUIRE_SHARED=1, as in CI, only the lack of hardware is a reason to skip a test."""
    if os.environ.get("STERNWAY_REQUIRE_SHARED") != "1":
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        if not HARDWARE.search(reason := report.longrepr[-1]):
            reporter.write_line(f"\n{report.nodeid} must not be skipped here. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
