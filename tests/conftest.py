"""With STERNWAY_REQUIRE_SHARED=1, as in CI, only the lack of hardware is a reason to skip a test."""

import os
import re

import pytest

HARDWARE = re.compile("GPU|CUDA|instruction set")


def pytest_sessionfinish(session):
    if os.environ.get("STERNWAY_REQUIRE_SHARED") != "1":
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        if not HARDWARE.search(reason := report.longrepr[-1]):
            reporter.write_line(f"\n{report.nodeid} must not be skipped here. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
