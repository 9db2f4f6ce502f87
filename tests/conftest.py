"""What every folder of tests has in common."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
NO_SHARED = "there is no folder ../shared"
GOOD_REASONS_TO_SKIP = re.compile(f"GPU|CUDA|instruction set|{re.escape(NO_SHARED)}")


def pytest_configure():
    """Where bytecode may not be written beside the sources, it goes into the build folder.

    Otherwise each child interpreter would compile PyTorch again, which takes longer than its test.
    """
    if sys.dont_write_bytecode:
        sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / "build" / "bytecode"))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def shared_folder():
    """The data that lies beside the repository."""
    if not SHARED.is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture(scope="session")
def shared_cases(shared_folder):
    """The cases with exact answers, in lists by operator."""
    cases = {}
    for case in json.loads((shared_folder / "cases.json").read_text()):
        cases.setdefault(case["op"], []).append(case)
    return cases


def pytest_sessionfinish(session):
    """With STERNWAY_REQUIRE_ALL_TESTS=1, as in CI, only a lack of hardware or ../shared may skip a test."""
    if os.environ.get("STERNWAY_REQUIRE_ALL_TESTS") != "1":
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        if not GOOD_REASONS_TO_SKIP.search(reason := report.longrepr[-1]):
            reporter.write_line(f"\n{report.nodeid} must not be skipped here. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
