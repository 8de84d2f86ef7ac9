"""The chart's kube lane on several versions of Kubernetes, with the chart's own accounts."""

import pytest

from gpuslice.local.binaries import KUBERNETES
from gpuslice.local.cluster import until_ready
from tests.support import chart, downloads
from tests.support.builders import anti_affinity, node, pod
from tests.support.installation import Installation
from tests.support.world import ForkingCluster, World, cards, doctor, eventually

NO_LEADER = "No kube-scheduler holds the lease"


@pytest.fixture
async def cluster_of(programs, tmp_path, version):
    async with ForkingCluster(tmp_path, await downloads.kubernetes(version)) as cluster:
        yield (world := World(cluster))
        await world.close()


@pytest.mark.parametrize("version", [*downloads.SUPPORTED, KUBERNETES])
async def test_the_kube_lane_binds_with_the_kube_scheduler_that_the_chart_names(
    cluster_of, version, tmp_path
):
    world = cluster_of
    folder = tmp_path / "rendered"
    folder.mkdir()
    (folder / "all.yaml").write_text((await chart.template({}, f"--kube-version={version}"))[1])
    (folder / "kustomization.yaml").write_text("resources: [all.yaml]")
    await world.kubectl("create", "namespace", "gpuslice")
    await (installation := Installation(world, folder)).apply()
    await installation.run("redis")
    for process in [await installation.run(name) for name in ("watcher", "binder")]:
        await until_ready(process)
    await installation.run_webhook()
    _, said = await doctor(*installation.doctor_flags())
    assert NO_LEADER in said["error"]

    _, ours = (await installation.pod("scheduler"))["spec"]["containers"]
    assert ours["image"].endswith(f":v{version}")  # And so it is this cluster's program that runs.
    await until_ready(await installation.run("scheduler"))
    await eventually(lambda: installation.probe("kube-scheduler", ours["readinessProbe"]))

    # The node has no slots at first, as when its agent is still starting.
    await world.add(node("n1", [16], allocatable={"gpuslice.io/gpu": "0"}))
    apart = {"affinity": anti_affinity({"a": "b"}), "schedulerName": "gpuslice-kube"}
    manifest = pod("a", memory="4Gi", gpu=None, **apart)
    assert (await world.add(manifest))["spec"]["schedulerName"] == "gpuslice-kube"
    await world.waits("a")
    await world.patch_node("n1", {"status": node("n1", [16])["status"]}, "/status")
    assert cards(await world.bound("a")) == ["n1-0"]
    _, said = await doctor(*installation.doctor_flags())
    assert "kube-lane" not in said["error"] + said["warning"]
