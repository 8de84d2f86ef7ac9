"""A real cluster, as the tests drive it."""

import asyncio
import inspect
import json
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import redis.asyncio

from gpuslice.local import home
from gpuslice.local.cluster import LocalCluster, readiness, until_ready
from gpuslice_core.bus.store import RedisSettings, Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube import rights
from gpuslice_core.kube.errors import NotFound, Refused
from tests.support import builders, checker, forking

ROOT = Path(__file__).parents[2]
USUAL = {
    "watcher": (),
    "allocator": (),
    "binder": (),
    "gc": ("--node-grace=1",),
    "simulated-nodes": (),
}
PLURALS = {"Policy": "policies", "Class": "classes"}


async def eventually(probe, timeout=30):
    """Wait until `probe` returns something true, or until it stops failing its assertions."""
    started = time.monotonic()
    while True:
        try:
            result = probe()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except (AssertionError, Outage):
            if (waited := time.monotonic() - started) > timeout:
                raise
        # Asking without pause would take the CPU from what we wait for.
        await asyncio.sleep(min(0.03 + waited / 10, 0.25))


async def execute(*command, env=None, stdin=None, check=True):
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=-1, stdout=-1, stderr=-1, env=env
    )
    out, err = await process.communicate(stdin and stdin.encode())
    assert not (check and process.returncode), err.decode() + out.decode()
    return process.returncode, out.decode(), err.decode()


async def gpuslice(*arguments, env=os.environ, check=True):
    if not forking.can_fork(env):
        return await execute(*forking.COMMAND, *arguments, env=env, check=check)
    status, out, err = await forking.run(arguments, env)
    assert not (check and status), err + out
    return status, out, err


async def doctor(*flags):
    """Its exit status, and all that it says at each level."""
    status, out, _ = await gpuslice("doctor", "--output=json", *flags, check=False)
    report, said = json.loads(out), {"ok": "", "warning": "", "error": ""}
    assert report["ok"] == (status == 0)
    for finding in report["findings"]:
        assert finding["fix"] or finding["level"] == "ok"
        said[finding["level"]] += "{check}: {message} {fix}\n".format(**finding)
    return status, said


def collection(manifest):
    kind, version = manifest["kind"], manifest["apiVersion"]
    endings = (kind.removesuffix(e).lower() + p for e, p in PLURALS.items() if kind.endswith(e))
    namespace = manifest["metadata"].get("namespace")
    return (
        ("/api/v1" if version == "v1" else f"/apis/{version}")
        + (f"/namespaces/{namespace}" if namespace else "")
        + f"/{next(endings, kind.lower() + 's')}"
    )


def pod_path(name):
    namespace, _, name = name.rpartition("/")
    return f"/api/v1/namespaces/{namespace or 'default'}/pods/{name}"


def condition(pod, kind):
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == kind), None)


def cards(pod, container="main"):
    return [share["uuid"] for share in checker.assignment(pod).get(container, [])]


class ForkingCluster(LocalCluster):
    process_type = forking.ForkedProcess


class World:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.redis = redis.asyncio.Redis.from_url(cluster.redis_url, decode_responses=True)
        self.store = Store(RedisSettings(cluster.redis_url))
        self.checks_invariant = True
        self._control_plane = set(cluster.processes)
        self._usual = {}
        self._created = []
        self._teams = []
        self._log_starts = {}

    # Objects

    async def call(self, method, path, body=None, **query):
        return json.loads(await self.api.send(method, path, body, query=query, timeout=120))

    async def add(self, *manifests):
        """Create them in order. Returns the last, as created."""
        for manifest in manifests:
            created = await self.call("POST", collection(manifest), manifest)
            if manifest["kind"] not in ("Pod", "Node", "Namespace"):
                self._created.append(f"{collection(manifest)}/{manifest['metadata']['name']}")
        return created

    async def add_at_once(self, manifests):
        return await asyncio.gather(*map(self.add, manifests))

    async def namespace(self, labels=None):
        name = f"ns-{secrets.token_hex(3)}"
        metadata = {"name": name, "labels": labels or {}}
        await self.add({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        await eventually(lambda: self.find(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
        return name

    async def team(self, label=None, mirrored=True, **budget):
        """A new namespace. Namespaces outlive a test, so its budget is taken off afterwards."""
        name = await self.namespace({"gpuslice.io/team": label} if label else None)
        self._teams.append(name)
        await self.set_budget(name, mirrored, **budget)
        return name

    async def set_budget(self, name, mirrored=True, **budget):
        annotations = builders.team(name, **budget)["metadata"]["annotations"]
        path = f"/api/v1/namespaces/{name}"
        await self.call("PATCH", path, {"metadata": {"annotations": annotations}})

        async def is_mirrored():
            record = json.loads(await self.redis.hget("gpuslice:catalog:namespaces", name) or "{}")
            return annotations.items() <= record.get("budget", {}).items()

        if mirrored:
            await eventually(is_mirrored)

    async def priority_class(self, value, **more):
        name = f"priority-{value}"
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        await self.add({**kind, "metadata": {"name": name}, "value": value, **more})

        async def known_to_admission():
            proof = builders.pod("proof", priorityClassName=name)
            with suppress(Refused):
                return await self.call("POST", collection(proof), proof, dryRun="All")

        await eventually(known_to_admission)
        return name

    async def patient_class(self, value):
        """A priority that only orders the queue."""
        return await self.priority_class(value, preemptionPolicy="Never")

    async def find(self, path):
        with suppress(NotFound):
            return await self.call("GET", path)

    async def pod(self, name):
        return await self.find(pod_path(name))

    async def pods(self):
        return (await self.call("GET", "/api/v1/pods"))["items"]

    async def nodes(self):
        return (await self.call("GET", "/api/v1/nodes"))["items"]

    async def events(self, pod, reason):
        selector = f"involvedObject.uid={pod['metadata']['uid']},reason={reason}"
        return (await self.call("GET", "/api/v1/events", fieldSelector=selector))["items"]

    async def delete(self, name, grace=0):
        await self.call("DELETE", pod_path(name), {"gracePeriodSeconds": grace})

    async def set_status(self, name, **status):
        await self.call("PATCH", f"{pod_path(name)}/status", {"status": status})

    async def patch_node(self, name, patch, subresource=""):
        await self.call("PATCH", f"/api/v1/nodes/{name}{subresource}", patch)

    async def delete_node(self, name):
        await self.call("DELETE", f"/api/v1/nodes/{name}")

    async def kubectl(self, *arguments, **settings):
        kubectl, config = self.cluster.binaries / "kubectl", self.cluster.kubeconfig
        cache = f"--cache-dir={self.cluster.data / 'kubectl'}"
        return await execute(kubectl, f"--kubeconfig={config}", cache, *arguments, **settings)

    async def forbid(self, resource, operation, expression, proof):
        """Refuse requests for which `expression` is false. `proof` makes one, as a dry run."""
        group = {"apiVersion": "admissionregistration.k8s.io/v1"}
        metadata = {"name": f"forbid-{secrets.token_hex(3)}"}
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation]}
        policy = {
            "matchConstraints": {"resourceRules": [rule | {"resources": [resource]}]},
            "validations": [{"expression": expression, "message": "not on this cluster"}],
        }
        binding = {"policyName": metadata["name"], "validationActions": ["Deny"]}
        await self.add(
            group | {"kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": policy},
            group
            | {"kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding},
        )

        async def in_force():
            try:
                await self.call(*proof, dryRun="All")
            except Refused:
                return True

        await eventually(in_force)
        path = self._created[-1]
        return lambda: self.call("DELETE", path)

    async def forbid_status_updates(self, name):
        """Of this pod, and of all whose name starts like its own up to the first dash."""
        expression = f"!object.metadata.name.startsWith('{name.partition('-')[0]}')"
        proof = ("PATCH", f"{pod_path(name)}/status", {"status": {"message": "proof"}})
        return await self.forbid("pods/status", "UPDATE", expression, proof)

    async def remove_webhook(self):
        """Undo the cluster's `start_webhook`."""
        kinds = "mutatingwebhookconfigurations,validatingadmissionpolicybindings"
        await self.kubectl("delete", f"{kinds},validatingadmissionpolicies", "--all")
        await self.kubectl("delete", "secret", "webhook", "-n", home.NAMESPACE)
        await self.until_admission_is_off()

    async def until_admission_is_off(self):
        """The API server takes a moment to forget a webhook and its policies."""
        forged = builders.holder("proof", "nowhere", 0, 1, schedulerName="other")

        async def accepted():
            with suppress(Refused):
                return await self.call("POST", collection(forged), forged, dryRun="All")

        await eventually(accepted)

    # Waiting for outcomes

    async def bound(self, name, timeout=30):
        async def check():
            pod = await self.pod(name)
            assert pod["spec"].get("nodeName"), condition(pod, "PodScheduled")
            return pod

        return await eventually(check, timeout)

    async def waits(self, name, because=""):
        async def check():
            pod = await self.pod(name)
            said = condition(pod, "PodScheduled") or {}
            assert (said.get("status"), said.get("reason")) == ("False", "Unschedulable"), said
            assert because in said["message"]
            return pod

        return await eventually(check)

    async def evicted(self, name, timeout=30):
        async def check():
            pod = await self.pod(name)
            assert "deletionTimestamp" in pod["metadata"]
            assert condition(pod, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
            return pod

        return await eventually(check, timeout)

    async def terminating(self):
        going = (pod["metadata"] for pod in await self.pods())
        return sorted(each["name"] for each in going if "deletionTimestamp" in each)

    async def gone(self, name):
        async def check():
            return await self.pod(name) is None

        await eventually(check)

    async def reserved(self, pod, timeout=30):
        return await eventually(
            lambda: self.redis.zscore("gpuslice:reservations", pod["metadata"]["uid"]), timeout
        )

    async def bookings(self, node):
        fields = await self.redis.hgetall(f"gpuslice:node:{node}")
        return {k[4:]: json.loads(v) for k, v in fields.items() if k.startswith("pod:")}

    async def mirrored(self, *nodes):
        """Wait for nodes to reach the ledger, where a pod's choice among them matters."""
        for name in nodes:
            await eventually(lambda name=name: self.redis.hexists(f"gpuslice:node:{name}", "node"))

    # Services

    async def start(self, command, *flags, name="", ready=True, **settings):
        process = self.cluster.run_service(command, *flags, name=name, **settings)
        if ready:
            await until_ready(process)
        return process

    def process(self, name):
        return self.cluster.processes[name]

    async def stop(self, *names):
        await asyncio.gather(*(self.cluster.processes.pop(name).stop() for name in names))

    async def ready(self, *names):
        for name in names:
            await until_ready(self.process(name))

    async def unready(self, name, because):
        async def check():
            ready, text = await readiness(self.process(name))
            assert not ready
            assert because in text
            return text

        return await eventually(check)

    async def metric(self, name, sample):
        _, text = await readiness(self.process(name), "/metrics")
        lines = [line for line in text.splitlines() if line.startswith(sample)]
        return sum(float(line.rpartition(" ")[2]) for line in lines)

    def logged(self, name, event):
        """What the service has logged during this test."""
        log = self.cluster.logs / f"{name}.log"
        lines = log.read_bytes()[self._log_starts.get(log, 0) :].split(b"\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    async def account(self, service, without=(), more=()):
        """A kubeconfig with the service's rights, less some. Also returns a way to change them."""
        name = f"{service}-{secrets.token_hex(3)}"
        rbac = "rbac.authorization.k8s.io"

        def rules(without):
            return [
                {"apiGroups": [right.group], "resources": [right.resource], "verbs": [right.verb]}
                for right in (*rights.NEEDED[service], *more)
                if right[:2] not in without
            ]

        subject = {"name": name, "namespace": "default"}
        role = {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": {"name": name}}
        binding = {
            "kind": "ClusterRoleBinding",
            "subjects": [{"kind": "ServiceAccount", **subject}],
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
        }
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": subject}
        await self.add(account, role | {"rules": rules(without)}, role | binding)

        async def change(without=()):
            await self.call("PATCH", f"{collection(role)}/{name}", {"rules": rules(without)})

        return await self.kubeconfig_of("default", name), change

    async def kubeconfig_of(self, namespace, account, **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = (await self.call("POST", path, {"spec": spec}))["status"]["token"]
        kubeconfig = self.cluster.data / f"{account}.kubeconfig"
        self.cluster.pki.write_kubeconfig(kubeconfig, self.cluster.server, token)
        return kubeconfig

    # Between tests

    async def begin(self, services):
        """Keep the usual services that the last test left alone, and start the others."""
        self.checks_invariant = True
        self._log_starts = {log: log.stat().st_size for log in self.cluster.logs.iterdir()}
        running = self.cluster.processes
        await self.stop(
            *(
                name
                for name, process in running.items()
                if name not in self._control_plane
                and not (name in services and self._usual.get(name) == process.pid)
            )
        )
        if "watcher" not in running:
            await self.redis.flushall()
        for name in services:
            if name not in running or running[name].exit_status is not None:
                self._usual[name] = self.cluster.run_service(name, *USUAL[name]).pid
        for name in services:
            await until_ready(running[name])

    async def end(self):
        """The invariant: nothing is overbooked, and nothing outlives its pod or node."""
        try:
            if self.checks_invariant:
                assert checker.overbooked(await self.nodes(), await self.pods()) == []
            for name in USUAL.keys() & self.cluster.processes.keys():
                assert self.logged(name, "handler failed") == []
        finally:
            await self._delete_everything()
        if "watcher" in self.cluster.processes and (await readiness(self.process("watcher")))[0]:
            await eventually(self.ledger_is_empty)

    async def _delete_everything(self):
        while self._teams:
            plain = {"metadata": {"annotations": None, "labels": {"gpuslice.io/team": None}}}
            await self.call("PATCH", f"/api/v1/namespaces/{self._teams.pop()}", plain)
        while self._created:
            with suppress(NotFound):
                await self.call("DELETE", self._created.pop(), {"propagationPolicy": "Background"})

        async def no_pods():
            pods = await self.pods()
            for pod in pods:
                if pod["metadata"].get("finalizers"):
                    path = pod_path("{namespace}/{name}".format(**pod["metadata"]))
                    with suppress(NotFound):
                        await self.call("PATCH", path, {"metadata": {"finalizers": None}})
            for namespace in {pod["metadata"]["namespace"] for pod in pods}:
                path = f"/api/v1/namespaces/{namespace}/pods"
                await self.call("DELETE", path, {"gracePeriodSeconds": 0})
            return not pods

        await eventually(no_pods)
        await self.call("DELETE", "/api/v1/nodes")

    async def ledger_is_empty(self):
        lasting = tuple(
            f"gpuslice:{key}" for key in ("meta", "lease", "leader", "catalog:", "stream:")
        )
        assert [key for key in await self.redis.keys() if not key.startswith(lasting)] == []
        return True

    async def close(self):
        await self.redis.aclose()
        await self.store.close()
