"""What the sandbox lacks for running the chart as it is: a pod network, Services, and images."""

import json
import ssl
import sys
from base64 import b64encode
from contextlib import asynccontextmanager

from aiohttp import web

from gpuslice.local.ports import free_port
from gpuslice_core.runtime.service import listening
from tests.kubelet.node import CHART_IMAGES
from tests.support.proxies import TcpProxy
from tests.support.sandbox import ADDRESS
from tests.support.world import ROOT, condition, execute

_MOVED_PORTS = ("http", "https", "answers")


def adapt(spec, cluster):
    """Put a pod on the node's network, with ports of its own and this machine's programs."""
    system = {"/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", sys.base_prefix} - {"/usr"}
    folders = sorted({*system, sys.prefix, str(ROOT), str(cluster.binaries.parent)})
    spec["hostNetwork"] = True
    spec["hostAliases"] = [{"ip": "127.0.0.1", "hostnames": ["redis"]}]
    volumes = [{"name": f"v{i}", "hostPath": {"path": path}} for i, path in enumerate(folders)]
    spec["volumes"] = spec.get("volumes", []) + volumes
    for container in spec["containers"] + spec.get("initContainers", []):
        container.setdefault("volumeMounts", []).extend(
            {"name": f"v{i}", "mountPath": path, "readOnly": True} for i, path in enumerate(folders)
        )
        container.setdefault("env", []).extend(
            {"name": f"KUBERNETES_SERVICE_{name}", "value": str(value)}
            for name, value in {"HOST": "127.0.0.1", "PORT": cluster.api_port}.items()
        )
        page = f"127.0.0.1:{free_port()}"
        container["args"] = [a.replace("127.0.0.1:9807", page) for a in container.get("args", ())]
        for port in (p for p in container.get("ports", ()) if p["name"] in _MOVED_PORTS):
            old, port["containerPort"] = f"*:{port['containerPort']}", free_port()
            new = f"*:{port['containerPort']}"
            container["args"] = [word.replace(old, new) for word in container["args"]]
            for variable in (v for v in container["env"] if v.get("value") == old):
                variable["value"] = new
    return spec


@asynccontextmanager
async def adapting(world):
    """A webhook of the test's own adapts each pod of the chart's images."""
    cluster, port = world.cluster, free_port()

    async def review(call):
        request = (await call.json())["request"]
        spec, response = request["object"]["spec"], {"uid": request["uid"], "allowed": True}
        if spec["containers"][0]["image"] in CHART_IMAGES:
            patch = [{"op": "replace", "path": "/spec", "value": adapt(spec, cluster)}]
            encoded = b64encode(json.dumps(patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(kind | {"response": response})

    app, tls = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_post("/", review)
    tls.load_cert_chain(cluster.pki.certificate, cluster.pki.key)
    authority = b64encode(cluster.pki.certificate.read_bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    hook = {
        "name": "network.sandbox.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": authority},
        "rules": [rule | {"resources": ["pods"]}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    async with listening(app, ("127.0.0.1", port), "", tls):
        await world.add(kind | {"metadata": {"name": "sandbox"}, "webhooks": [hook]})
        yield
        await world.kubectl("delete", "mutatingwebhookconfiguration", "sandbox")


class WebhookService(TcpProxy):
    """The Service `webhook`, at its cluster IP, which becomes an address of the sandbox's own."""

    def __init__(self, world, namespace):
        super().__init__(None)
        self._world, self._namespace = world, f"/api/v1/namespaces/{namespace}"

    async def __aenter__(self):
        spec = (await self._world.call("GET", f"{self._namespace}/services/webhook"))["spec"]
        self._selector = ",".join(f"{key}={value}" for key, value in spec["selector"].items())
        (self._port,) = spec["ports"]
        self.host, self.port = spec["clusterIP"], self._port["port"]
        await execute("ip", "address", "add", f"{self.host}/32", "dev", "lo")
        return await super().__aenter__()

    async def _serve(self, reader, writer):
        pods = await self._world.call(
            "GET", f"{self._namespace}/pods", labelSelector=self._selector
        )
        for pod in pods["items"]:
            ready = (condition(pod, "Ready") or {}).get("status") == "True"
            if ready and "deletionTimestamp" not in pod["metadata"]:
                assert pod["status"]["podIP"] == ADDRESS
                ports = {
                    p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]
                }
                self.target = ports[self._port["targetPort"]]
                return await super()._serve(reader, writer)
        return writer.close()
