"""Whether the services are ready, in their own words where they can be asked."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import aiohttp
import msgspec

from gpuslice.doctor.finding import Finding, Level
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, notices
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.kube.installation import OURS
from gpuslice_core.kube.pod_status import Status
from gpuslice_core.ledger.facts import Facts
from gpuslice_core.model.objects import Container, Object
from gpuslice_core.model.record import Record
from gpuslice_core.runtime.service import Address

_COMPONENT = "app.kubernetes.io/component"
_AGENTS_ASKED = 5
_IMAGE = "Build and push the image, and name it in the chart's values or the kustomization."
_FIXES = {
    "ErrImagePull": _IMAGE,
    "ImagePullBackOff": _IMAGE,
    "ErrImageNeverPull": _IMAGE,
    "InvalidImageName": _IMAGE,
    "ImageInspectError": "CRI-O refuses short image names. Give the image its registry.",
    "CreateContainerConfigError": "The Secret redis needs a key `password`. The pod redis-0 adds "
    "it; for an outside Redis, create it yourself.",
}


class _Report(Record, frozen=True):
    """A service's /statusz."""

    service: str
    problems: tuple[str, ...]
    redis: Facts | None = None


class _Spec(Record, frozen=True):
    containers: tuple[Container, ...]


class _Pod(Object, frozen=True):
    spec: _Spec
    status: Status = Status()

    @property
    def is_agent(self) -> bool:
        return self.metadata.labels.get(_COMPONENT) == "agent"

    @property
    def ready(self) -> bool:
        return any((c.type, c.status) == ("Ready", "True") for c in self.status.conditions)


class Services:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.any_found = False
        self.redis: Facts | None = None  # As a service sees it.

    async def in_cluster(self, namespace: str) -> AsyncIterator[Finding]:
        kind = listing.Kind(listing.PODS.path, _Pod)
        pods = [
            pod
            async for pod in listing.each(self._api, kind, labelSelector=OURS)
            if not pod.metadata.deletion_timestamp and pod.status.phase != "Failed"
        ]
        agents = [pod for pod in pods if pod.is_agent]
        others = [pod for pod in pods if pod.metadata.namespace == namespace and not pod.is_agent]
        # There may be thousands of agents, so only some of those that are not ready are asked.
        unready = [pod for pod in agents if not pod.ready]
        self.any_found |= bool(others)
        for finding in await asyncio.gather(*map(self._of_pod, others + unready[:_AGENTS_ASKED])):
            yield finding
        if agents:
            level: Level = "error" if unready else "ok"
            message = f"{len(agents) - len(unready)} of {len(agents)} agents are ready."
            fix = f"See: kubectl get pods -A -o wide -l {_COMPONENT}=agent" if unready else ""
            yield Finding("agent", level, message, fix)

    async def at(self, addresses: Sequence[Address]) -> AsyncIterator[Finding]:
        for host, port in addresses:
            self.any_found = True
            where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            try:
                async with aiohttp.request(
                    "GET", f"http://{where}/statusz", timeout=aiohttp.ClientTimeout(total=8)
                ) as reply:
                    report = msgspec.json.decode(await reply.read(), type=_Report)
            except (aiohttp.ClientError, OSError, msgspec.DecodeError):
                fix = "Start it, or correct --probe."
                yield Finding("services", "error", f"No service answers at {where}.", fix)
            else:
                yield self._of_report(f"{report.service} at {where}", report)

    async def _of_pod(self, pod: _Pod) -> Finding:
        name, namespace, status = pod.metadata.name, pod.metadata.namespace, pod.status
        pods = f"/api/v1/namespaces/{namespace}/pods"
        logs = f"See: kubectl -n {namespace} logs {name} --all-containers"
        describe = f"See: kubectl -n {namespace} describe pod {name}"
        ports = [p.container_port for c in pod.spec.containers for p in c.ports if p.name == "http"]
        if ports and status.phase == "Running":
            try:
                report = await self._api.get(f"{pods}/{name}:{ports[0]}/proxy/statusz", _Report)
                finding = self._of_report(name, report)
                if report.problems or pod.ready:  # Or another container is at fault.
                    return finding
            except (Outage, ApiError):
                pass  # Many API servers cannot reach pods. What the kubelet says will do.

        if pod.ready:
            return Finding("services", "ok", f"{name} is ready.")
        for container in status.init_container_statuses + status.container_statuses:
            if (waiting := container.state.waiting) and waiting.reason != "PodInitializing":
                cause = waiting.message or await notices.last_warning(self._api, pod.metadata)
                message = f"{name} does not run: {waiting.reason}. {cause}".strip()
                fix = logs if waiting.reason == "CrashLoopBackOff" else describe
                return Finding("services", "error", message, _FIXES.get(waiting.reason, fix))
        if (placed := status.condition("PodScheduled")) is None or placed.status != "True":
            message = f"{name} has no node. {placed.message if placed else ''}".strip()
            return Finding("services", "error", message, describe)
        return Finding("services", "error", f"{name} is not ready.", logs)

    def _of_report(self, name: str, report: _Report) -> Finding:
        self.redis = self.redis or report.redis
        if not report.problems:
            return Finding("services", "ok", f"{name} is ready.")
        message = " ".join([f"{name} is not ready.", *report.problems])
        return Finding("services", "error", message, "Mend that cause. It needs no restart.")
