"""Running tests inside sandbox.sh, and what they may do there."""

import os
import sys
from pathlib import Path

from tests.support.needs import require
from tests.support.world import execute

ADDRESS = "192.0.2.10"  # The sandbox's own, beside loopback.
IS_INSIDE = bool(os.environ.get("GPUSLICE_TEST_SANDBOX"))


async def run_tests(folder, *chosen):
    require("ip", "unshare", root=True)
    inside = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={folder}/inside"]
    _, report, _ = await execute("sh", Path(__file__).with_suffix(".sh"), *inside, *chosen)
    assert " passed" in report
    assert " skipped" not in report


async def cover(path, own):
    """Show a file of our own in place of one of the host's."""
    assert IS_INSIDE, "a mount would change the host"
    await execute("mount", "--bind", own, path)
