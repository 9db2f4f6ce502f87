"""With STERNWAY_REQUIRE_SHARED=1, as in CI, only the lack of hardware is a reason to skip a test."""

import json
import os
import re
from pathlib import Path

import pytest

HARDWARE = re.compile("GPU|CUDA|instruction set")
SHARED_CASES = Path(__file__).parents[2] / "shared" / "cases.json"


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
    if os.environ.get("STERNWAY_REQUIRE_SHARED") != "1":
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        if not HARDWARE.search(reason := report.longrepr[-1]):
            reporter.write_line(f"\n{report.nodeid} must not be skipped here. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
