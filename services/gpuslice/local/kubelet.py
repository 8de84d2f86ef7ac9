"""One process that plays the kubelet for every simulated node that exists and is Ready."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import structlog

from gpuslice.local import lifecycle, use
from gpuslice.local.manifests import DEFAULT_ACCOUNT, SIMULATED, Manifest
from gpuslice.local.nodes import create_all
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, nodes, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Conflict, NotFound, Refused
from gpuslice_core.kube.informer import Informer
from gpuslice_core.metering.history import Sample
from gpuslice_core.metering.meter import Meter
from gpuslice_core.model.budget import Namespace, read_namespace
from gpuslice_core.model.catalog import key_of
from gpuslice_core.model.objects import NodeObject, Object, PodObject
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task

log = structlog.get_logger()

_HEARTBEAT_SECONDS = 240  # Between rounds over all nodes. The controller manager allows an hour.
_AT_ONCE = 8
_POLL = 0.2  # A tenth of an agent's, so that use and idleness show ten times as soon.


class Kubelet:
    def __init__(self, api: Api, to_create: list[Manifest]) -> None:
        self._api, self._to_create = api, to_create
        self._changed = asyncio.Event()
        self._nodes = Informer[NodeObject, NodeObject](
            lambda n: n.metadata.name, lambda n: n if n.ready else None, self._changed.set
        )
        self._pods = Informer[PodObject, PodObject](
            lambda p: p.metadata.uid, lambda p: p if _has_a_future(p) else None, self._changed.set
        )
        self._namespaces = Informer[Object, Namespace](key_of, read_namespace, lambda: None)

    def tasks(self) -> dict[str, Task]:
        return {
            "nodes": self._nodes.follower(self._api, listing.NODES, labelSelector=SIMULATED),
            "pods": self._pods.follower(self._api, listing.PODS, fieldSelector="spec.nodeName!="),
            "namespaces": self._namespaces.follower(self._api, listing.NAMESPACES),
            "run": self._run_pods,
            "use": self._report_use,
            "heartbeat": self._beat,
        }

    async def _run_pods(self, pulse: Pulse) -> None:
        while True:
            pulse.ok()
            self._changed.clear()
            now = datetime.now(UTC)
            due = (
                pod
                for pod in self._pods.items.values()
                if pod.spec.node_name in self._nodes.items
                and (pod.terminating or lifecycle.next_status(pod, now))
            )
            if batch := list(islice(due, _AT_ONCE)):
                await asyncio.gather(*(self._advance(pod, now) for pod in batch))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._changed.wait()

    async def _advance(self, pod: PodObject, now: datetime) -> None:
        """Each write comes back through the watch, and that brings the next step."""
        if self._pods.items.get(pod.metadata.uid) is pod:
            del self._pods.items[pod.metadata.uid]
        try:
            if status := lifecycle.next_status(pod, now):
                try:
                    await pods.patch_status(
                        self._api, pod.ref, status, pod.metadata.resource_version
                    )
                except Refused as refusal:
                    log.warning("status refused", pod=str(pod.ref), cause=str(refusal))
            if pod.terminating:
                await pods.force_delete(self._api, pod.ref)
        except (Conflict, NotFound):
            pass
        except (Outage, ApiError) as error:
            log.warning("cannot run pod", pod=str(pod.ref), cause=str(error))
            await asyncio.sleep(1)
            self._pods.items.setdefault(pod.metadata.uid, pod)

    async def _report_use(self, pulse: Pulse) -> None:
        """As each node's agent would."""
        meters = defaultdict[str, Meter](lambda: Meter(self._api, _POLL, shortest=0))
        while True:
            pulse.ok()
            await asyncio.sleep(_POLL)
            live = dict(self._pods.items)
            by_node = defaultdict[str, dict[str, dict[str, Sample]]](dict)
            for uid, pod in live.items():
                if samples := use.samples_of(pod):
                    by_node[pod.spec.node_name][uid] = samples
            for name, node in list(self._nodes.items.items()) if self._pods.listed else ():
                if name in by_node or name in meters:
                    namespaces = self._namespaces.items
                    await meters[name].update(node, live, namespaces, by_node[name], time.time())

    async def _beat(self, pulse: Pulse) -> None:
        await create_all(self._api, listing.NODES.path, self._to_create)
        self._to_create = []
        try:
            await self._api.send("GET", DEFAULT_ACCOUNT)
        except NotFound:
            raise Outage("The controller manager has yet to make the default account.") from None
        while True:
            pulse.ok()
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            for name in list(self._nodes.items):
                beat = {"type": "Ready", "lastHeartbeatTime": pods.timestamp()}
                patch = {"status": {"conditions": [beat]}}
                with suppress(ApiError):
                    await self._api.send("PATCH", f"{nodes.path(name)}/status", patch)
                pulse.ok()
                await asyncio.sleep(0.1)


def _has_a_future(pod: PodObject) -> bool:
    if pod.terminating:
        return not (pod.finished and pod.awaits_finalizers)
    return not pod.finished and (
        pod.status.phase == "Pending"
        or lifecycle.run_time(pod) is not None
        or use.USES in pod.metadata.annotations
    )
