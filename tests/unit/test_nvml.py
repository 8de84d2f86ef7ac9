"""Each case runs in a new process, because a process loads NVML once."""

import json
import subprocess
import sys

import pytest

from tests.support.gpus import Gpus
from tests.support.needs import require

PRELUDE = """
import dataclasses, json, pathlib, sys
from gpuslice.agent.nvml import NoNvml, Nvml
nvml = Nvml()
def read(library=None):
    try:
        said = [dataclasses.asdict(r) for r in nvml.read(library and pathlib.Path(library))]
    except NoNvml as failure:
        said = {"why": str(failure), "started": nvml.started}
    print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("driver")


@pytest.fixture(scope="module")
def gpus(folder):
    require("cc")
    return Gpus(folder)


def run(code, env, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_mode_of_a_card_is_read(gpus):
    modes = ["ok", "exclusive", "prohibited", "reset", "old", "unified", "spoiler"]
    gpus.set_cards(*({"mode": mode} for mode in modes))
    first, second = run("read(); read()", gpus.env)
    assert first == second

    def having(field):
        return {mode: r[field] for mode, r in zip(modes, first, strict=True) if r[field]}

    assert [reading["minor"] for reading in first] == [1, 0, 3, 2, 5, None, 7]
    assert having("exclusive") == {"exclusive": True}
    assert having("deaf") == {"spoiler": "Unknown Error"}
    assert having("fault") == {
        "prohibited": "its compute mode is PROHIBITED (nvidia-smi -i GPU-2 -c DEFAULT)",
        "reset": "the driver asks for a reset of the card",
    }


def test_a_library_off_the_search_path_is_found_once_it_appears(gpus, folder, tmp_path):
    gpus.set_cards(16)
    late = tmp_path / "lib64/libnvidia-ml.so.1"
    appear = f"pathlib.Path('{late.parent}').symlink_to('{folder}')"
    code = f"read(); read('{late}'); {appear}; read('{late}'); print(json.dumps(nvml.started))"
    unnamed, absent, cards, started = run(code, {"FAKE_NVML": gpus.env["FAKE_NVML"]})
    if isinstance(unnamed, list) or "Library Not Found" not in unnamed["why"]:
        pytest.skip("this machine has a real NVML")
    assert unnamed == absent
    assert "Set the chart's `platform`" in absent["why"]
    assert (absent["started"], started, cards[0]["uuid"]) == (False, True, "GPU-0")


def test_a_file_that_is_no_library_is_named(tmp_path):
    (broken := tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    (said,) = run(f"read('{broken}')", {})
    assert str(broken) in said["why"]


def test_in_a_container_only_the_cards_with_a_device_are_seen(gpus, folder):
    require("unshare", "mount", root=True)
    gpus.set_cards(16, 16, 16)
    private_dev = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "-"]
    devices = "[pathlib.Path('/dev/nvidia' + name).touch() for name in ('ctl', '0', '3')]"
    env = {"LD_LIBRARY_PATH": str(folder), "PATH": "/usr/bin:/bin"}
    before, after = run(f"read(); {devices}; read()", env, private_dev)
    assert "kernel module" in before["why"]
    assert [(r["index"], r["uuid"], r["minor"]) for r in after] == [
        (0, "GPU-1", 0),
        (1, "GPU-2", 3),
    ]


def test_it_imports_none_of_the_other_dependencies():
    tops = "{name.split('.')[0] for name in sys.modules} - sys.stdlib_module_names"
    (imported,) = run(f"print(json.dumps([n for n in {tops} if n[0] != '_']))", {})
    assert set(imported) - {"sitecustomize"} == {"gpuslice", "gpuslice_core", "pynvml"}
