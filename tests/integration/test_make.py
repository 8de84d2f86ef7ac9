"""The manual's `make` targets, in a copy of the checkout. .ci/run itself runs the slow ones."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from gpuslice.local import binaries
from tests.support import manual
from tests.support.gpus import CudaGpus
from tests.support.needs import require
from tests.support.world import ROOT, execute

FOLDERS = ("charts", "docs", "hardware", "k8s", "services", "shared", "tests/support")
FILES = ("Makefile", "pyproject.toml", "constraints.txt", "tests/conftest.py")
# In the order of their making. With these in place, make installs and compiles nothing.
STAMPS = (".venv/installed", ".venv/limiter-tools", ".venv/cuda-clients", "build/limiter/built")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    require("make")
    copy = tmp_path_factory.mktemp("checkout")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name)
    for name in FILES:
        shutil.copy(ROOT / name, copy / name)
    # Not a link to our environment, and no pip: a rule that installs must not reach ours.
    (copy / ".venv/bin").mkdir(parents=True)
    for name in ("python", "pytest"):
        script = copy / ".venv/bin" / name
        script.write_text(f'#!/bin/sh\nexec "{Path(sys.executable).with_name(name)}" "$@"\n')
        script.chmod(0o755)
    for name in STAMPS:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).touch()
    return manual.Shell(copy, PYTHON="false", XDG_CACHE_HOME=binaries.cache_dir().parent)


@pytest.mark.parametrize(
    ("command", "removed", "folders"),
    [
        (manual.command("make docs"), "docs/flags.md", ["docs"]),
        (manual.command("make manifests"), "k8s/base/redis.yaml", ["k8s", "charts"]),
        (manual.command("make protos"), "services/gpuslice/agent/wire_pb2.py", ["services"]),
    ],
    ids=["docs", "manifests", "protos"],
)
async def test_a_target_writes_the_files_that_are_checked_in(shell, command, removed, folders):
    (shell.folder / removed).unlink()
    await shell.run(command)
    for name in folders:
        diff = "diff", "-ru", "--exclude=__pycache__", ROOT / name, shell.folder / name
        assert (await execute(*diff, check=False))[:2] == (0, ""), f"run: {command.text}"


async def test_args_chooses_the_tests(shell):
    for kind, claim in (("unit", True), ("integration", False)):
        (shell.folder / "tests" / kind).mkdir()
        (shell.folder / "tests" / kind / "test_it.py").write_text(f"def test(): assert {claim}\n")
    assert " 1 passed " in await shell.run(manual.command("make test ARGS=*"))


@pytest.mark.parametrize(
    ("command", "cards"),
    [(manual.command("make hardware"), 1), (manual.command("CUDA_VISIBLE_DEVICES=* make *"), 3)],
    ids=["all", "chosen"],
)
async def test_hardware_gives_work_to_the_cards_that_it_may(shell, tmp_path, command, cards):
    require("cc")
    gpus = CudaGpus(tmp_path)
    gpus.reset(*[16] * cards)
    await manual.Shell(shell.folder, ARGS=f"--root={gpus.root}", **gpus.env).run(command)
    results = json.loads((shell.folder / "hardware-report.json").read_text())["results"]
    worked = sorted(row["status"] for row in results if row["check"] == "reserve")
    assert worked == ["not run"] * (cards - 1) + ["passed"]
