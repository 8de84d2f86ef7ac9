"""On nodes set up as each platform's are, a running container has its own card and no other."""

import json
import os
from pathlib import Path

import pytest

from tests.kubelet import driver
from tests.kubelet.node import NAME
from tests.kubelet.nvidia_runtime import CONFIG
from tests.support import manual
from tests.support.builders import RUNTIME_CLASS
from tests.support.gpus import install_nvidia_ctk
from tests.support.world import cards, doctor, eventually, gpuslice

MOUNTS = "/var/run/nvidia-container-devices"


@pytest.fixture
async def host(machine, tmp_path):
    """The node's files as a privileged agent sees them. Only its /etc is not the sandbox's."""
    (tmp_path / "etc/nvidia-container-runtime").mkdir(parents=True)
    for folder in ("run", "opt"):
        (tmp_path / folder).symlink_to(f"/{folder}")
    await machine.world.kubectl("apply", "-f-", stdin=json.dumps(RUNTIME_CLASS))
    yield tmp_path
    driver.remove()


def configure_toolkit(host, text):
    for file in (CONFIG, host / "etc/nvidia-container-runtime/config.toml"):
        file.write_text(text)


async def second_card(machine, **spec):
    """The environment and the files of a container that was given GPU-1, whose minor is 0."""
    wanted = {"gpuslice.io/gpus": "GPU-1"}
    await machine.apply(machine.pod("a", memory="1Gi", annotations=wanted, **spec))
    env, files = await machine.environment("a"), machine.gpu_files("a")
    assert {file for file in files if file.startswith("/dev/") and file[-1].isdigit()} == {
        "/dev/nvidia0"
    }
    return env, files


@pytest.mark.parametrize(
    ("toolkit", "says", "variable", "mount"),
    [
        (driver.DEFAULTS, "is env, as", "GPU-1", None),
        (driver.OPERATOR, "is env-cdi of the kind runtime", "runtime.nvidia.com/gpu=GPU-1", None),
        (driver.HARDENED, "is mounts, as", MOUNTS, "GPU-1"),
        (
            driver.HARDENED + driver.OPERATOR,
            "is mounts of",
            MOUNTS,
            "cdi/runtime.nvidia.com/gpu/GPU-1",
        ),
    ],
    ids=["kubeadm", "gpu-operator", "bottlerocket", "hardened-operator"],
)
async def test_under_nvidias_runtime_the_agent_picks_the_form_that_the_toolkit_takes(
    machine, host, toolkit, says, variable, mount
):
    driver.install(machine.gpus, 2)
    configure_toolkit(host, toolkit)
    await machine.start_agent(f"--host-root={host}", says=says)
    env, files = await second_card(machine, runtimeClassName="nvidia")
    assert env["NVIDIA_VISIBLE_DEVICES"] == variable
    assert [file for file in files if file.startswith(MOUNTS)] == [f"{MOUNTS}/{mount}"] * bool(
        mount
    )


async def test_containerd_itself_adds_a_card_of_any_cdi_kind_once_a_spec_names_it(machine, host):
    driver.install(machine.gpus, 2)
    driver.write_management_spec()  # All that the operator writes in NRI mode.
    await machine.start_agent(
        f"--host-root={host}", "--handover=cdi", says="nvidia-ctk cdi generate"
    )
    assert not any(card["healthy"] for card in (await machine.cards()).values())

    install_nvidia_ctk(host / "toolkit")
    generate = manual.command("*/nvidia-ctk *").replace("/usr/local/nvidia/", "./")
    await manual.Shell(host, **machine.gpus.env).run(generate)
    await machine.says("is cdi of the kind nvidia.com/gpu")
    spec = driver.CDI / "nvidia.yaml"
    spec.write_text(spec.read_text().replace("nvidia.com/gpu", "example.com/card"))
    await machine.says("is cdi of the kind example.com/card")
    env, files = await second_card(machine)
    assert env["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "/driver/libnvidia-ml.so.1" in files


async def test_with_no_nvidia_runtime_a_container_gets_device_nodes_and_the_drivers_folder(
    machine, host
):
    driver.install(machine.gpus, 2, libraries=Path("/opt/nvidia/lib64"))
    flags = (f"--host-root={host}", "--library-dir=/opt/nvidia")
    await machine.start_agent(
        *flags, env={"FAKE_NVML": machine.gpus.env["FAKE_NVML"]}, says="is devices"
    )
    _, files = await second_card(machine)
    assert {
        "/dev/nvidiactl",
        "/dev/nvidia-uvm",
        "/usr/local/nvidia/lib64/libnvidia-ml.so.1",
    } < files


async def test_the_agent_waits_for_the_operator_and_finds_its_driver(machine, host):
    driver.VALIDATIONS.mkdir(parents=True)
    without_library = {"FAKE_NVML": machine.gpus.env["FAKE_NVML"]}
    await machine.start_agent(f"--host-root={host}", env=without_library, says="toolkit-ready")
    _, out, _ = await gpuslice(
        "selftest",
        NAME,
        "--image=x",
        f"--kubeconfig={machine.world.cluster.kubeconfig}",
        check=False,
    )
    assert "waits for the GPU Operator" in out
    driver.install(machine.gpus, 2)
    (driver.VALIDATIONS / "toolkit-ready").touch()
    await machine.says("2 cards on offer")


async def test_a_process_outside_kubernetes_takes_room_until_it_ends(machine):
    world, gpus = machine.world, machine.gpus
    gpus.reset(16)
    await machine.start_agent()
    await machine.apply(machine.pod("old", memory="4Gi"))
    await machine.environment("old")
    gpus.report("process", 0, os.getpid(), 10 * 1024)

    async def known():
        node = await world.redis.hget(f"gpuslice:node:{NAME}", "node")
        return json.loads(node)["cards"][0].get("outsideMiB") == 10 * 1024

    await eventually(known)
    await machine.apply(machine.pod("a", memory="12Gi"))
    await world.waits("a", "outside")
    _, out, _ = await gpuslice("status", f"--kubeconfig={world.cluster.kubeconfig}")
    assert "10Gi" in out
    gpus.reset(16)
    await machine.environment("a")
    assert (await world.pod("old"))["status"]["phase"] == "Running"


async def test_a_card_in_exclusive_mode_takes_one_pod_and_one_that_needs_a_reset_none(machine):
    machine.gpus.reset({"mode": "exclusive"}, {"mode": "reset"})
    await machine.start_agent("--health-recovery=0.01", says="Card 1 is closed")
    await machine.apply(machine.pod("a", memory="1Gi"), machine.pod("b", memory="1Gi"))
    assert cards(await machine.world.bound("a")) == ["GPU-0"]
    await machine.world.waits("b")


async def test_a_node_offers_nothing_while_nvidias_dra_driver_offers_its_cards(machine):
    world = machine.world

    def resource_slice(name):
        pool = {"name": NAME, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": f"{name}.nvidia.com", "nodeName": NAME, "pool": pool}
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        return kind | {"metadata": {"name": name}, "spec": spec}

    machine.gpus.reset(16)
    await world.add(resource_slice("compute-domain"), resource_slice("gpu"))
    await machine.start_agent(says="The DRA driver gpu.nvidia.com offers")
    _, said = await doctor(f"--kubeconfig={world.cluster.kubeconfig}")
    assert "another plugin offers DRA devices of gpu.nvidia.com" in said["warning"]
    await world.kubectl("delete", "resourceslice", "gpu")
    await machine.says("1 card on offer")
