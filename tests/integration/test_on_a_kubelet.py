import os
import shutil
import sys

import pytest

from tests.support.world import ROOT, execute


@pytest.mark.timeout(700)
async def test_the_agent_on_a_real_kubelet(programs, tmp_path):
    lacking = [
        name for name in ("containerd", "runc", "busybox", "cc", "ip") if not shutil.which(name)
    ]
    if lacking := lacking + ["root"] * bool(os.geteuid()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(lacking)}")
    inside = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/inside"]
    _, report, _ = await execute(
        "sh", ROOT / "tests/kubelet/sandbox.sh", *inside, ROOT / "tests/kubelet"
    )
    assert " passed" in report
