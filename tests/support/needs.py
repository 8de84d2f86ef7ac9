"""Programs and privileges that only some tests need."""

import os
import shutil

import pytest


def require(*programs, root=False):
    """Without them a test fails in CI, and is skipped elsewhere."""
    lacking = [name for name in programs if not shutil.which(name)]
    if lacking := lacking + ["root"] * bool(root and os.geteuid()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(lacking)}")
