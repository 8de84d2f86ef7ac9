"""The chart's own pods on the real kubelet, by the manual's commands from install to uninstall."""

import json
import re

import pytest

from gpuslice.doctor.cluster import SERVICES
from gpuslice_core.kube import webhooks
from tests.kubelet import driver
from tests.kubelet.network import WebhookService, adapting
from tests.kubelet.node import NAME, REGISTRY
from tests.kubelet.nvidia_runtime import CONFIG
from tests.support import downloads, manual
from tests.support.answers import user_of
from tests.support.builders import RUNTIME_CLASS
from tests.support.gpus import LIMITER, CudaGpus
from tests.support.world import ROOT, cards, collection, doctor, eventually, gpuslice

NAMESPACE = "gpus"  # Not the manual's, on which nothing may depend.
OURS = "app.kubernetes.io/name=gpuslice"
TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
SECOND = CudaGpus.UUID.format(1)
ONE_OF_EACH = {name: {"replicas": 1} for name in SERVICES}

UPGRADE = manual.command("helm upgrade * --reset-then-reuse-values")
LIMIT = manual.command("helm upgrade * agent.limits=*")
ANSWERS = manual.command("helm upgrade *dashboard.answers=true")
ROLLBACK = manual.command("helm rollback *")
UNINSTALL = manual.command("helm uninstall *")
SELFTEST = manual.command("gpuslice selftest")


class Release:
    def __init__(self, world, home, helm, namespace="gpuslice"):
        self._world, self._namespace, cluster = world, namespace, world.cluster
        programs = helm.parent, cluster.binaries
        self._shell = manual.Shell(ROOT, *programs, HOME=home, KUBECONFIG=cluster.kubeconfig)
        self.access = f"--kubeconfig={cluster.kubeconfig}"

    async def run(self, command, *flags):
        text = re.sub(r"-n gpuslice\b", f"-n {self._namespace}", command.plus(*flags).text)
        return await self._shell.run(manual.Command(text))

    async def selftest(self):
        status, out, _ = await gpuslice("selftest", self.access, "--output=json", check=False)
        report = json.loads(out)
        assert report["ok"] == (status == 0)
        return report["nodes"][0]

    async def filled_in(self):
        """What the cluster adds to the chart's objects, and Helm must leave alone."""
        path = f"/api/v1/namespaces/{self._namespace}/secrets"
        secrets = [await self._world.call("GET", f"{path}/{name}") for name in ("redis", "webhook")]
        hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpuslice"
        first = (await self._world.call("GET", hooks))["webhooks"][0]
        return [secret["data"] for secret in secrets], first["clientConfig"]["caBundle"]

    async def is_gone(self):
        kinds = "all,configmaps,secrets,namespaces,clusterroles,clusterrolebindings,priorityclasses"
        kinds += ",mutatingwebhookconfigurations,validatingadmissionpolicies"
        _, left, _ = await self._world.kubectl("get", kinds, "-A", "-l", OURS, "-o", "name")
        assert left == ""
        return True


@pytest.fixture
async def world(machine):
    """The node with none of our services, and with no scheduler: no pod starts."""
    world = machine.world
    running = world.cluster.processes.keys()
    await world.stop(*{"watcher", "allocator", "binder", "kube-scheduler"} & running)
    return world


@pytest.mark.timeout(600)
async def test_beside_the_gpu_operator_one_command_leads_to_pods_that_share_a_card(
    machine, world, tmp_path
):
    world.cluster.start_default_scheduler()
    release = Release(world, tmp_path, await downloads.helm(downloads.HELM_4), NAMESPACE)
    labels = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.deploy.operator-validator": "true"}
    await world.patch_node(NAME, {"metadata": {"labels": labels}, "spec": {"taints": [TAINT]}})
    await world.kubectl("apply", "-f-", stdin=json.dumps(RUNTIME_CLASS))
    driver.VALIDATIONS.mkdir(parents=True)  # As after a reboot: the driver is still to come.
    values = ONE_OF_EACH | {"tolerations": [TAINT | {"operator": "Exists"}]}
    settings = {"GPUSLICE_LIMITER_DIR": str(LIMITER), "GPUSLICE_POLL_INTERVAL": 0.2}
    values["agent"] = {"settings": settings}
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    install = manual.command("helm install *=gpu-operator *").replace("REGISTRY", REGISTRY)

    async with adapting(world):
        notes = await release.run(install, "--wait", f"--values={file}")
        assert f"gpuslice selftest -n {NAMESPACE}" in notes
        async with WebhookService(world, NAMESPACE):
            await machine.says("waits for the GPU Operator")
            driver.install(CudaGpus(tmp_path), 2)
            driver.write_management_spec()
            CONFIG.write_text(driver.OPERATOR)
            (driver.VALIDATIONS / "toolkit-ready").touch()
            await machine.says("2 cards on offer. The handover is env-cdi")

            await share_a_card(machine)
            await ask_as_the_owner(world, release)
            assert f"passed    {NAME}: The pod saw GPU-" in await release.run(SELFTEST)

            async def doctor_is_content():
                status, said = await doctor(release.access, "--strict")
                assert (status, said["error"], said["warning"]) == (0, "", "")
                return said["ok"]

            assert "The preset gpu-operator suits" in await eventually(doctor_is_content)
            await upgrade_and_roll_back(machine, release)
            assert await release.run(manual.command("kubectl * logs *=binder *")) == ""
            await change_the_password_of_redis(release)
            await release.run(UNINSTALL)
            await eventually(release.is_gone, timeout=90)

    (status,) = (await world.pod("stream"))["status"]["containerStatuses"]
    assert (status["restartCount"], list(status["state"])) == (0, ["running"])
    assert not [p for p in await world.pods() if "selftest" in p["metadata"]["name"]]
    driver.remove()


async def share_a_card(machine):
    """One pod of each lane, with no count, no toleration and no runtime class."""
    asks = {"memory": "6Gi", "gpu": None, "annotations": {"gpuslice.io/gpus": SECOND}}
    pods = {"stream": "default-scheduler", "kube": "gpuslice-kube"}
    for name, scheduler in pods.items():
        await machine.apply(machine.pod(name, schedulerName=scheduler, **asks))
    for name in pods:
        assert (await machine.environment(name))["GPUSLICE_MEMORY_MIB"] == "6144"
        assert cards(await machine.world.pod(name)) == [SECOND]
        assert {"/dev/nvidia0", "/dev/nvidia1"} & machine.gpu_files(name) == {"/dev/nvidia0"}
    assert (await machine.world.pod("stream"))["spec"]["schedulerName"] == "gpuslice"


async def upgrade_and_roll_back(machine, release):
    before = await release.filled_in()
    await release.run(ANSWERS, "--wait", "--set=agent.handover=env", "--set=dialects={hami}")
    await ask_through_the_service_proxy(machine)
    await machine.says("The handover is env, as --handover says")
    verdict = await release.selftest()
    assert (verdict["result"], "unresolvable CDI devices" in verdict["message"]) == ("failed", True)
    assert "agent.handover=env-cdi" in verdict["fix"]
    theirs = {"schedulerName": "hami-scheduler", "limits": {"nvidia.com/gpumem": "99999"}}
    await eventually(lambda: is_taken_over(machine.world, machine.pod("hami", **theirs)))

    await release.run(ROLLBACK, "--wait")
    await machine.says("2 cards on offer. The handover is env-cdi")
    await turn_limits_on(machine, release)
    CONFIG.write_text(driver.HARDENED)  # Where this agent does not look.
    verdict = await release.selftest()
    assert "saw no card" in verdict["message"]
    assert "The runtime ignores this handover" in verdict["fix"]
    assert await release.filled_in() == before


async def ask_as_the_owner(world, release):
    """As one who may list nothing: the answer can only come from the default dashboard."""
    user = await user_of(world, own := await world.namespace(), "pods")
    grant = manual.command("kubectl * rolebinding * --role=see-all *")
    await release.run(grant.replace("operators", f"system:serviceaccounts:{own}"))
    flags = f"--kubeconfig={user}", f"--installed-in={NAMESPACE}"
    _, said, complaint = await eventually(lambda: gpuslice("status", *flags))
    assert ("default/stream" in said, complaint) == (True, "")


async def ask_through_the_service_proxy(machine):
    """As a user of one namespace, whose pod waits for the card that two others share."""
    world, own = machine.world, {"annotations": {"gpuslice.io/gpus": SECOND}}
    namespace = await world.namespace()
    user = f"--kubeconfig={await user_of(world, namespace, 'pods')}", f"--installed-in={NAMESPACE}"
    await machine.apply(machine.pod("whole", namespace=namespace, gpu=1, **own))

    async def answered():
        _, said, complaint = await gpuslice("why", f"{namespace}/whole", *user)
        assert f"It fits on {NAME} once */pod-1 and */pod-2 have left." in said, complaint
        return True

    await eventually(answered)
    await world.delete(f"{namespace}/whole")


async def turn_limits_on(machine, release):
    await release.run(LIMIT, "--wait")
    await machine.says("Hard limits: memory, by the limiter")

    async def reported():
        report = (await machine.node())["metadata"]["annotations"].get("gpuslice.io/report", "")
        return report.count("it started before limits were turned on") == 2

    await eventually(reported)
    assert "It was refused past its budget." in await release.run(SELFTEST)


async def change_the_password_of_redis(release):
    # On the node's network, a second scheduler pod finds its ports taken. The rest would be slow.
    spared = "scheduler allocator binder webhook dashboard"
    await release.run(manual.Command(f"kubectl -n gpuslice delete deployment {spared}"))
    (old, _), _ = await release.filled_in()
    await release.run(manual.command("kubectl * patch secret redis *"))
    await release.run(manual.command("kubectl * rollout restart statefulset/redis"))
    await release.run(manual.command("kubectl * rollout status statefulset/redis"))
    await release.run(manual.command("kubectl * rollout restart deployment"))
    (new, _), _ = await release.filled_in()
    assert new["password"] != old["password"]

    await release.run(manual.Command("kubectl -n gpuslice rollout status deploy/watcher deploy/gc"))
    audit = manual.command("kubectl * exec * audit")
    assert "0 differences in " in await eventually(lambda: release.run(audit))
    assert "0 dead letters" in await release.run(manual.command("kubectl * exec * dead-letters"))


async def is_taken_over(world, manifest):
    admitted = await world.call("POST", collection(manifest), manifest, dryRun="All")
    return admitted["spec"]["schedulerName"] == "gpuslice"


async def test_helm_3_also_leaves_alone_what_the_cluster_fills_in(world, tmp_path):
    release = Release(world, tmp_path, await downloads.helm(downloads.HELM_3))
    await release.run(manual.command("helm install *=k3s *"))
    for name in ("redis", "webhook"):
        path = f"/api/v1/namespaces/gpuslice/secrets/{name}"
        await world.call("PATCH", path, {"stringData": {"filled": "in"}})
    await webhooks.trust(world.api, "gpuslice", world.cluster.pki.certificate.read_bytes())
    before = await release.filled_in()
    other_hooks = UPGRADE.plus("--set=platform=gke", "--set=dialects={kai}")
    not_yet_run = [
        each for each in manual.commands("helm upgrade *") if each not in (UPGRADE, LIMIT, ANSWERS)
    ]
    for command in (*not_yet_run, other_hooks, ROLLBACK):
        await release.run(command)
        assert await release.filled_in() == before
    await release.run(UNINSTALL)
    await eventually(release.is_gone, timeout=90)


async def test_the_manuals_overlay_changes_what_it_says(world, tmp_path):
    """Keep it last: it leaves its namespaces terminating."""
    (overlay := tmp_path / "my-overlay").mkdir()
    (overlay / "gpuslice").symlink_to(ROOT)
    text = re.search(r"```yaml\n(.*?)```", manual.PAGES["docs/kustomize.md"], re.S)[1]
    (overlay / "kustomization.yaml").write_text(text)
    shell = manual.Shell(tmp_path, world.cluster.binaries, KUBECONFIG=world.cluster.kubeconfig)
    await shell.run(manual.command("kubectl apply -k *"))

    gc = await world.call("GET", "/apis/apps/v1/namespaces/gpuslice/deployments/gc")
    (container,) = gc["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("REGISTRY/gpuslice:")
    name = container["envFrom"][0]["configMapRef"]["name"]
    settings = await world.call("GET", f"/api/v1/namespaces/gpuslice/configmaps/{name}")
    assert settings["data"]["GPUSLICE_DRY_RUN"] == "true"
    await world.kubectl("delete", "--wait=false", "-k", overlay, "--ignore-not-found")
