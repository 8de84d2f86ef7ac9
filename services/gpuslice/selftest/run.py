"""Running a test pod on each node, and removing it again."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from gpuslice.selftest.verdict import DOCTOR, ProbePod, Verdict, failure, judge, known_fix
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube import installation, listing, notices, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, NotFound, Refused
from gpuslice_core.kube.retry import retrying
from gpuslice_core.model import names
from gpuslice_core.model.inventory import TEGRA
from gpuslice_core.model.node import PASSING_TAINTS, looks_like_gpu_node, read_node
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.report import Limits, read_report
from gpuslice_core.model.text import quoted, some_of

_AT_ONCE = 16
_POLL = 0.5
_UNSCHEDULABLE_SECONDS = 5  # The first reason may come from a ledger that lags.


@dataclass(frozen=True)
class Trial:
    api: Api
    namespace: str
    image: str
    pull_secrets: Sequence[dict[str, str]]
    timeout: float

    @classmethod
    async def prepare(cls, api: Api, namespace: str, image: str | None, timeout: float) -> "Trial":
        found = await installation.find(api, namespace)
        ours = next(
            (each for each in found.deployments.values() if each.container("gpuslice")), None
        )
        own = ours and ours.container("gpuslice")
        if not (image := image or (own.image if own else None)):
            raise InputError("gpuslice is not installed in this cluster, so pass --image.")
        return cls(
            api, found.namespace, image, ours.pod.image_pull_secrets if ours else (), timeout
        )

    async def on_all(self, nodes: Sequence[NodeObject]) -> list[Verdict]:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def on_one(node: NodeObject) -> Verdict:
            async with slots:
                return _without_a_pod(node) or await self._with_a_pod(node)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(on_one(node)) for node in nodes]
        return [task.result() for task in tasks]

    async def _with_a_pod(self, node: NodeObject) -> Verdict:
        name, agent = node.metadata.name, node.condition(names.OFFERING)
        agent_says = agent.message if agent else ""
        try:
            async with self._pod_on(node) as path:
                verdict = await self._follow(name, path, agent_says)
        except (Outage, ApiError) as error:
            return failure(name, f"The pod could not be run. {error}")
        if verdict.result == "failed":
            verdict.message += f" The agent says: {agent_says}"
        return verdict

    @asynccontextmanager
    async def _pod_on(self, node: NodeObject) -> AsyncIterator[str]:
        """We choose its name, so that it can be deleted even if its creation is never answered."""
        name = f"gpuslice-selftest-{secrets.token_hex(5)}"
        collection = f"/api/v1/namespaces/{self.namespace}/pods"
        try:
            await self.api.send("POST", collection, self._manifest(name, node), timeout=35)
            yield f"{collection}/{name}"
        finally:
            with suppress(NotFound):
                await retrying()(self.api.send, "DELETE", f"{collection}/{name}")

    async def _follow(self, node: str, path: str, agent_says: str) -> Verdict:
        started = time.monotonic()
        while True:
            pod: ProbePod = await retrying()(self.api.get, path, ProbePod)
            if verdict := judge(node, pod, agent_says):
                return verdict
            waited = time.monotonic() - started
            if pod.why_unschedulable and waited > min(_UNSCHEDULABLE_SECONDS, self.timeout):
                message = f"The pod cannot be placed: {pod.why_unschedulable}"
                return Verdict(node, "untested", message, "Try again when the node takes pods.")
            warning = (
                await notices.last_warning(self.api, pod.metadata) if pod.spec.node_name else ""
            )
            if known_fix(warning):
                return failure(node, f"The pod cannot start. {warning}")
            if waited > self.timeout:
                stage = "has not finished" if pod.spec.node_name else "was not scheduled"
                what = f"The pod {stage} within {self.timeout:g} s. {warning}".strip()
                return failure(node, what, f"{DOCTOR}. For a slow image pull, raise --timeout.")
            await asyncio.sleep(_POLL)

    def _manifest(self, name: str, node: NodeObject) -> dict[str, object]:
        """As a user writes it: the lane and the runtime class are left to the webhook."""
        on_node = {"key": "metadata.name", "operator": "In", "values": [node.metadata.name]}
        required = {"nodeSelectorTerms": [{"matchFields": [on_node]}]}
        # To try its limit, the pod needs a CUDA context, which takes memory of both kinds.
        limited = read_report(node.metadata.annotations).limits is not Limits.OFF
        mib, ram, capabilities = (
            (1024, "1Gi", "utility,compute") if limited else (64, "128Mi", "utility")
        )
        container = {
            "name": "probe",
            "image": self.image,
            "args": ["probe", "/dev/termination-log", *[f"--budget={mib}"] * limited],
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": capabilities}],
            "resources": {
                "requests": {"cpu": "10m"},
                "limits": {"memory": ram, names.MEMORY: f"{mib}Mi"},
            },
            "securityContext": pods.RESTRICTED,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spec = {
            "containers": [container],
            "imagePullSecrets": self.pull_secrets,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "activeDeadlineSeconds": int(self.timeout) + 60,  # Frees the card, should we be killed.
            "automountServiceAccountToken": False,
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            },
            "tolerations": [
                {"key": taint.key, "operator": "Exists"}
                for taint in node.spec.taints
                if not taint.key.startswith(PASSING_TAINTS)
            ],
        }
        labels = {"app.kubernetes.io/name": "gpuslice-selftest"}
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}


async def chosen_nodes(api: Api, named: Sequence[str], selector: str) -> list[NodeObject]:
    """Those that are named, or else all that have or should have cards."""
    try:
        nodes = [node async for node in listing.each(api, listing.NODES, labelSelector=selector)]
    except Refused as refusal:
        raise InputError(f"--node-selector cannot be used: {refusal}") from None
    matching = " that matches --node-selector" if selector else ""
    if unknown := sorted(set(named) - {node.metadata.name for node in nodes}):
        raise InputError(f"There is no node {some_of([*map(quoted, unknown)])}{matching}.")
    if named:
        return [node for node in nodes if node.metadata.name in named]
    if not (nodes := [node for node in nodes if looks_like_gpu_node(node)]):
        raise Outage(f"No node{matching} shows a GPU. {DOCTOR}")
    return nodes


def _without_a_pod(node: NodeObject) -> Verdict | None:
    name, cards, agent = node.metadata.name, read_node(node).cards, node.condition(names.OFFERING)
    if agent and agent.status != "True":
        return Verdict(name, "failed", "The agent offers no card.", agent.message)
    if not agent or not cards:
        return Verdict(name, "failed", "No agent has published cards for this node.", DOCTOR)
    if any(card.uuid == TEGRA for card in cards):
        return Verdict(name, "untested", "This Jetson has no NVML for the probe to ask.")
    return None
