"""Keeping our pods on the API server as they should be."""

import asyncio
import time
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence

import structlog

from gpuslice.scaler.changes import changes
from gpuslice.scaler.manifests import GUARD, MARKER, PLACEHOLDER, ROLE, Manifest
from gpuslice.survey.lookup import pods_in
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict, NotFound, Refused
from gpuslice_core.kube.informer import Informer
from gpuslice_core.model.node_pool import NodePool
from gpuslice_core.model.objects import Object, PodObject, PodRef
from gpuslice_core.runtime.service import Task
from gpuslice_core.scheduling.state.snapshot import Snapshot

log = structlog.get_logger()

# This ConfigMap owns all our pods. So they go when the option does, and `kubectl drain` takes them.
OWNER = "placeholders"


class Placeholders:
    def __init__(self, api: Api, namespace: str, pools: Sequence[NodePool], image: str) -> None:
        self._api, self._namespace, self._pools, self._image = api, namespace, pools, image
        self._kind = pods_in(namespace)
        self.posted = Informer[PodObject, PodObject](
            lambda pod: pod.metadata.uid, lambda pod: pod, lambda: None
        )

    def follower(self) -> Task:
        selector = f"{ROLE} in ({GUARD},{MARKER})"
        return self.posted.follower(self._api, self._kind, labelSelector=selector)

    async def read(self) -> list[PodObject]:
        """All our pods. Placeholders are listed afresh: one too many would buy a node."""
        listed = listing.each(self._api, self._kind, labelSelector=f"{ROLE}={PLACEHOLDER}")
        return [*[pod async for pod in listed], *self.posted.items.values()]

    async def keep(
        self,
        ours: Collection[PodObject],
        snapshot: Snapshot,
        counted_on: Collection[str],
        wanted: Mapping[str, int],
    ) -> None:
        owner = await self._owner()
        due = changes(ours, snapshot, counted_on, wanted, self._pools, self._image, time.time())
        refusals = [
            *await _all(map(self._delete, due.withdrawn)),
            *await _all(self._create(each, owner) for each in due.posted),
            *await _all(map(self._delete, due.relieved)),
            *await _all(self._create(each, owner) for each in due.asked),
        ]
        if refusals:
            raise Outage(f"The API server refused a pod of the scaler: {refusals[0]}")

    async def _owner(self) -> Manifest:
        path = f"/api/v1/namespaces/{self._namespace}/configmaps/{OWNER}"
        try:
            uid = (await self._api.get(path, Object)).metadata.uid
        except NotFound:
            fix = f"kubectl -n {self._namespace} create configmap {OWNER}"
            raise Outage(f"The ConfigMap that owns the placeholders is missing: {fix}") from None
        return {"apiVersion": "v1", "kind": "ConfigMap", "name": OWNER, "uid": uid}

    async def _create(self, pod: Manifest, owner: Manifest) -> None:
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        await self._api.send("POST", self._kind.path, pod)
        log.info("created", pod=pod["metadata"]["name"])

    async def _delete(self, pod: PodRef) -> None:
        await pods.force_delete(self._api, pod)
        log.info("deleted", pod=pod.name)


async def _all(writes: Iterable[Awaitable[None]]) -> list[Refused]:
    """Returns the refusals, which stop no other write. A write made already is no fault."""
    results = await asyncio.gather(*writes, return_exceptions=True)
    for result in results:
        if result and not isinstance(result, Conflict | NotFound | Refused):
            raise result
    return [result for result in results if isinstance(result, Refused)]
