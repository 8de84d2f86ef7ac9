"""`python -m hardware` on stand-ins: each check passes on a good machine, and can fail."""

import ctypes
import getpass
import json
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from hardware import ROOT, checks, nvml
from hardware.checks.limits import expect_paced
from hardware.outcome import Failed
from services.limiter.build import LIBRARIES
from tests.support.gpus import LIMITER, CudaGpus
from tests.support.needs import require

CARD = {"total": 16384, "reserved": 400}
WORK = {"processes", "use", "reserve"}  # The checks that start a child on the card.
LIMITS = {"limit", "frameworks", "pace"}
TORCH = """
import ctypes, types
uint8 = None
def ones(size, **_):
    cuda, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)):
        raise RuntimeError("CUDA out of memory.")
    return types.SimpleNamespace(max=lambda: 1)
"""
BARE = ("-S", "-E", "-s")  # No site-packages, as on a machine where nothing is installed.


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require("cc")
    return CudaGpus(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpus(built):
    built.reset(CARD)
    yield built
    assert not [pid for pid in context_pids(built) if Path(f"/proc/{pid}").exists()]


@pytest.fixture
def run(gpus, tmp_path):
    def run(*flags, python=BARE, patience=0.25, limiter=tmp_path, **env):
        """By default without the limiter, for speed."""
        output, flags = tmp_path / "report.json", [f"--limiter-dir={limiter}", *flags]
        flags = [f"--output={output}", f"--root={gpus.root}", f"--patience={patience}", *flags]
        done = subprocess.run(
            [sys.executable, *python, "-m", "hardware", *flags],
            env=gpus.env | env,
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=100,
        )
        text = output.read_text() if output.exists() else ""
        rows = json.loads(text)["results"] if text else []
        failed, not_run = (
            {row["check"]: row["reason"] for row in rows if row["status"] == status}
            for status in ("failed", "not run")
        )
        figures = {(row["check"], row["card"]): row["figures"] for row in rows}
        return SimpleNamespace(
            **vars(done), text=text, failed=failed, not_run=not_run, figures=figures
        )

    return run


def context_pids(gpus):
    return [pid for pid, *_ in struct.iter_unpack("ilQQ", gpus.contexts.read_bytes()) if pid]


def untimed_failures(done):
    """The pace must have been measured, but its verdict depends on how busy this machine is."""
    assert done.figures["pace", 0]["neighbour_percent"] > 0
    return {check: why for check, why in done.failed.items() if not why.startswith("a share of")}


def assert_only_failure(done, check, reason):
    assert (done.returncode, list(done.failed)) == (1, [check]), done.stdout + done.stderr
    assert reason in done.failed[check]


@pytest.fixture
def torch(tmp_path):
    """The variables for a Python with a stand-in for PyTorch, and none of the other frameworks."""
    (tmp_path / "torch.py").write_text(TORCH)
    return {"PYTHONPATH": str(tmp_path)}


def test_a_good_machine_passes_every_check(gpus, run, torch):
    gpus.reset({"mode": "old"}, {"total": 81920, "reserved": 600, "model": "A100"})
    gpus.set_pid_namespace(4026531836)
    gpus.add_operator()
    for link in ((0, 1), (0, 1), (1, 0), (1, 0)):
        gpus.report("nvlink", *link)
    done = run("--pace-seconds=0.3", python=(), patience=20, limiter=LIMITER, **torch)
    assert (untimed_failures(done), done.not_run) == ({}, {})
    assert all(line.startswith("gpuslice: refused") for line in done.stderr.splitlines())
    count = len(checks.OF_THE_MACHINE) + 2 * len(checks.OF_EACH_CARD)
    assert len(done.figures) == count
    reserve = done.figures["reserve", 1]
    assert (reserve["offered_mib"], reserve["context_mib"], reserve["short_mib"]) == (81320, 300, 0)
    assert done.figures["links", None]["pair_0_1"]["direct_nvlinks"] == 2
    assert done.figures["discovery", 0]["kernel_minor"] == 1
    assert done.figures["agent", 0]["process_mib"] == 428
    assert 2046 <= done.figures["limit", 0]["held_mib"] <= 2048
    assert done.figures["frameworks", 1]["torch"] == [True, False, True]
    words = set(done.text.replace('"', " ").split())
    assert not words & {socket.gethostname(), getpass.getuser()}
    assert "/" not in done.text


def test_a_limiter_that_holds_nothing_fails_its_checks(gpus, run, tmp_path, torch):
    (built := tmp_path / platform.machine()).mkdir()
    for name in LIBRARIES:  # A library with no hook in it.
        shutil.copy(gpus.folder / "libnvidia-ml.so.1", built / name)
    done = run("--pace-seconds=0.3", python=(), patience=20, **torch)
    assert untimed_failures(done) == {
        "limit": "plain memory passed the budget",
        "frameworks": "torch passed the budget",
    }


def test_a_share_that_runs_at_full_speed_fails_the_check_of_the_pace():
    expect_paced(31)
    with pytest.raises(Failed, match="a share of 30% ran at 100%"):
        expect_paced(100)


def test_without_site_packages_only_the_agents_code_is_left_out(run):
    done = run()
    assert (done.returncode, done.not_run.keys()) == (0, {"agent", "cdi", "links", *LIMITS})
    assert "pip install" in done.not_run["agent"]


@pytest.mark.parametrize(
    ("quirk", "check", "reason"),
    [
        ("no-cuda", "cuda", "cuInit returned 100"),
        ("cuda-misses-one", "cuda", "and CUDA does not"),
        ("other-model", "cuda", "GeForce 256"),
        ("rows-unreadable", "health", "nvmlDeviceGetRemappedRows returned 999"),
        ("hidden-reserve", "reserve", "500 MiB of the offer"),
        ("unlisted", "processes", "does not list the child"),
        ("other-pids", "processes", "other pids"),
        ("stale-memory", "processes", "grew by 0 MiB"),
        ("no-sharing", "processes", "cuDevicePrimaryCtxRetain returned 46"),
        ("ghosts", "processes", "after a child has ended"),
        ("never-busy", "use", "card's utilisation is 0% with the child working"),
        ("never-idle", "use", "card's utilisation is 100% with the child idle"),
        ("no-samples", "use", "process's utilisation is 0%"),
        ("kernel-crashes", "use", "ended with status -15"),
    ],
)
def test_a_broken_assumption_fails_its_check_and_no_other(gpus, run, quirk, check, reason):
    gpus.report("quirk", quirk)
    assert_only_failure(run(), check, reason)


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [("cdi-without-uuids", "by its UUID"), ("cdi-index-for-minor", "given ['nvidia0']")],
)
def test_a_cdi_spec_must_give_each_uuid_its_own_card(gpus, run, quirk, reason):
    gpus.add_operator()
    gpus.report("process", 0, 1, 100)  # A busy card, for speed.
    gpus.report("quirk", quirk)
    assert_only_failure(run(), "cdi", reason)


def test_a_child_that_hangs_is_ended(gpus, run):
    gpus.report("quirk", "kernel-hangs")
    assert_only_failure(run("--timeout=1.5"), "use", "did not answer `work`")


@pytest.mark.parametrize(
    ("mode", "reason"),
    [("spoiler", "unseen"), ("remap", "bad memory"), ("reset", "action 1"), ("prohibited", "PROH")],
)
def test_an_unhealthy_card_fails_and_the_agent_reads_it_alike(gpus, run, mode, reason):
    gpus.reset({"mode": mode})
    done = run(python=())
    assert_only_failure(done, "health", reason)
    assert bool(context_pids(gpus)) == (mode == "spoiler")


def test_minor_numbers_must_match_the_device_files_and_the_kernel(gpus, run):
    gpus.report("process", 0, 1, 100)  # A busy card, for speed.
    gpus.set_kernel_minor(0, 0)
    assert_only_failure(run(), "discovery", "the kernel's is 0")
    (gpus.root / "dev/nvidia1").rename(gpus.root / "dev/nvidia0")
    assert_only_failure(run(), "discovery", "no device file nvidia1")


@pytest.mark.parametrize("line", ["quirk lopsided", "nvlink 0 1"])
def test_links_must_look_the_same_from_both_ends(gpus, run, line):
    gpus.reset(CARD, CARD)
    for each in (line, "quirk hidden-user"):
        gpus.report(each)
    assert_only_failure(run(), "links", "disagree")


@pytest.fixture
def sliced(gpus):
    """Two cards on a switch, and one in MIG mode. All are busy, for speed."""
    gpus.reset(CARD, {"mode": "old"}, {"mode": "mig", "model": "A100"})
    for line in (
        "nvlink 0 -1",
        "nvlink 1 -1",
        "instance 121 2 0 19968 3g.20gb",
        "quirk hidden-user",
    ):
        gpus.report(line)
    gpus.write("proc/driver/nvidia-caps/mig-minors", "gpu3/gi2/access 21\ngpu3/gi2/ci0/access 22\n")
    return gpus


def test_switches_and_mig_instances_pass_and_the_agent_reads_them_alike(sliced, run):
    done = run(python=())
    assert (done.returncode, done.not_run.keys() & {"mig", "links"}) == (0, set()), done.stdout
    assert done.not_run["agent"].startswith("the readings agree")
    assert done.figures["links", None]["switch_links"] == [1, None, 0]
    assert done.figures["mig", 2]["instance_1"]["model"] == "A100 MIG 3g.20gb"


@pytest.mark.parametrize(
    ("line", "check", "reason"),
    [
        ("quirk unnamed-switch", "links", "but by no link"),
        ("quirk mig-unreadable", "mig", "nvmlDeviceGetGpuInstanceId returned 999"),
        ("instance 120 2 0 19968 Device", "mig", "does not end in a profile"),
        ("instance 120 2 0 40960 3g.20gb", "mig", "unlike its profile"),
        ("instance 120 2 0 19968 3g.20gb", "mig", "the same UUID"),
        ("instance 120 5 0 4864 1g.5gb", "mig", "mig-minors"),
    ],
)
def test_an_odd_switch_or_instance_fails_its_check(sliced, run, line, check, reason):
    sliced.report(line)
    assert_only_failure(run(), check, reason)


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ('"nvmlDeviceGetComputeInstanceId"', '"nvmlDeviceGetGpuInstanceId"', "the instances"),
        ('"nvmlDeviceGetNvLinkState"', '"absent"', "NVLinks and PCIe level to card 0"),
    ],
)
def test_a_pynvml_that_misreads_links_or_instances_fails(
    sliced, run, tmp_path, right, wrong, reason
):
    (tmp_path / "pynvml.py").write_text(Path(pynvml.__file__).read_text().replace(right, wrong))
    assert_only_failure(run(python=["-S"], PYTHONPATH=str(tmp_path)), "agent", reason)


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ('"nvmlDeviceGetMinorNumber"', '"nvmlDeviceGetComputeMode"', "reads minor as 0"),
        ('"nvmlDeviceGetComputeRunningProcesses_v3"', '"absent"', "list of processes"),
    ],
)
def test_a_pynvml_that_misreads_fails_the_agents_check(run, tmp_path, right, wrong, reason):
    (tmp_path / "pynvml.py").write_text(Path(pynvml.__file__).read_text().replace(right, wrong))
    assert_only_failure(run(python=["-S"], PYTHONPATH=str(tmp_path)), "agent", reason)


@pytest.mark.parametrize("line", ["process 0 1 10", "quirk hidden-user"])
def test_a_busy_card_is_left_alone(gpus, run, line):
    gpus.report(line)
    done = run(python=())
    assert {check for check, why in done.not_run.items() if "busy" in why} == WORK | {
        "agent",
        "limit",
        "pace",
    }
    assert (done.returncode, context_pids(gpus)) == (0, [])


def test_a_card_that_the_user_hides_from_cuda_is_left_alone(gpus, run):
    gpus.report("quirk", "cuda-misses-one")
    done = run(CUDA_VISIBLE_DEVICES="1")
    assert (done.returncode, context_pids(gpus)) == (0, [])


@pytest.mark.parametrize("quirk", ["other-pids", "unlisted"])
def test_a_pid_namespace_is_named_and_is_no_failure(gpus, run, quirk):
    gpus.report("quirk", quirk)
    gpus.set_pid_namespace(4026532999)
    done = run()
    assert (done.returncode, done.not_run.keys() & WORK) == (0, {"processes"})
    assert "pid namespace" in done.not_run["processes"]


@pytest.mark.parametrize(
    ("mode", "left_out", "reason"),
    [("mig", WORK, "MIG"), ("unified", {"reserve"}, "RAM"), ("exclusive", {"processes"}, "EXCL")],
)
def test_what_a_card_cannot_do_is_not_run(gpus, run, mode, left_out, reason):
    gpus.reset({"mode": mode})
    done = run()
    assert (done.returncode, done.not_run.keys() & WORK) == (0, left_out)
    assert all(reason in done.not_run[check] for check in left_out)


def test_without_a_card_or_a_driver_it_says_so(gpus, run):
    gpus.reset()
    done = run()
    assert (done.returncode, done.text, "finds no card" in done.stderr) == (2, "", True)
    if os.access("/dev/nvidiactl", os.F_OK) or os.access("/dev/dxg", os.F_OK):
        pytest.skip("this machine has a real driver")
    done = run(LD_LIBRARY_PATH="")
    assert (done.returncode, "No working NVIDIA driver" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nvml.MemoryV1, pynvml.c_nvmlMemory_t),
        (nvml.MemoryV2, pynvml.c_nvmlMemory_v2_t),
        (nvml.PciInfo, pynvml.nvmlPciInfo_t),
        (nvml.ProcessInfo, pynvml.c_nvmlProcessInfo_v2_t),
        (nvml.Utilization, pynvml.c_nvmlUtilization_t),
        (nvml.ProcessSample, pynvml.c_nvmlProcessUtilizationSample_t),
        (nvml.FieldValue, pynvml.c_nvmlFieldValue_t),
    ],
)
def test_each_struct_is_laid_out_as_in_nvidias_binding(ours, theirs):
    def layout(kind):
        fields = {name: getattr(kind, name) for name, _ in kind._fields_}
        return ctypes.sizeof(kind), {name: (f.offset, f.size) for name, f in fields.items()}

    assert layout(ours) == layout(theirs)
