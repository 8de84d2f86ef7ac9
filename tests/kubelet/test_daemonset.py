"""The manifests' own pods, where only a real kubelet can show that they work."""

import sys

from gpuslice.local.ports import free_port
from tests.kubelet.node import IMAGE, NAME
from tests.support.installation import installed
from tests.support.world import ROOT, doctor, eventually

DAEMONS = "/apis/apps/v1/namespaces/gpuslice-agent/daemonsets/agent"


async def test_the_daemonset_serves_pods_with_its_own_account_mounts_and_security_context(machine):
    world = machine.world
    machine.gpus.reset(16)
    # This machine's Python stands in for the image, and its network for the cluster's.
    folders = {"/lib", "/lib64", "/usr", sys.base_prefix, sys.prefix, str(ROOT)}
    folders = dict(enumerate(sorted(folders | {machine.gpus.env["LD_LIBRARY_PATH"]})))
    api = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": world.cluster.api_port,
    }
    container = {
        "name": "gpuslice",
        "image": IMAGE,
        "command": [sys.executable, "-m", "gpuslice"],
        "env": [{"name": k, "value": str(v)} for k, v in (api | machine.gpus.env).items()],
        "volumeMounts": [
            {"name": f"v{i}", "mountPath": path, "readOnly": True} for i, path in folders.items()
        ],
    }
    volumes = [{"name": f"v{i}", "hostPath": {"path": path}} for i, path in folders.items()]
    spec = {"hostNetwork": True, "nodeName": NAME, "containers": [container], "volumes": volumes}
    async with installed(world):
        await world.kubectl("-n", "gpuslice", "delete", "deployments,statefulsets", "--all")
        await world.call("PATCH", DAEMONS, {"spec": {"template": {"spec": spec}}})
        await world.kubectl("delete", "mutatingwebhookconfiguration", "gpuslice")  # None runs here.
        await machine.says("1 card on offer")
        await machine.apply(machine.pod("a", memory="4Gi"))
        assert (await machine.environment("a"))["NVIDIA_VISIBLE_DEVICES"] == "GPU-0"

        # Doctor asks a service through the API server, which refuses pods on loopback addresses.
        labels = {"app.kubernetes.io/name": "gpuslice"}
        ports = [{"name": "http", "containerPort": (port := free_port())}]
        await machine.apply(machine.pod("asked", labels=labels, ports=ports))
        await machine.environment("asked")
        listen = ["-m", "gpuslice", "allocator", f"--listen=*:{port}"]
        world.cluster.run(
            "asked", sys.executable, [*listen, f"--redis-url={world.cluster.redis_url}"]
        )

        async def all_is_told():
            flags = [f"--kubeconfig={world.cluster.kubeconfig}", "--namespace=default"]
            _, said = await doctor(*flags)
            assert "1 of 1 agents are ready" in said["ok"]
            return "and trusted" in said["ok"]

        await eventually(all_is_told)
        await world.stop("asked")
        await world.call("DELETE", DAEMONS)
        await machine.says("the agent is stopped")

    async def no_agent():
        return not (await world.call("GET", "/api/v1/namespaces/gpuslice-agent/pods"))["items"]

    await eventually(no_agent)
