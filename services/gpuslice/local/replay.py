"""Submitting a trace, and waiting until each of its pods is bound or has been told why not."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpuslice.local.manifests import SIMULATED, Manifest
from gpuslice.local.nodes import create_all
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict, Refused
from gpuslice_core.kube.listing import Reflector
from gpuslice_core.model.objects import PodObject

_STALL_SECONDS = 60


@dataclass(frozen=True)
class Result:
    nodes: int
    pods: int
    placed: int
    waiting: int
    seconds: float  # From the first pod's creation to the last pod's outcome.


class _Outcomes:
    def __init__(self) -> None:
        self.placed: dict[str, bool] = {}
        self.changed_at = time.monotonic()

    def key(self, item: PodObject) -> str:
        return item.metadata.uid

    async def apply(self, changes: list[tuple[PodObject, bool]], listed: bool = False) -> None:
        for pod, gone in changes:
            uid, placed = self.key(pod), bool(pod.spec.node_name)
            if (placed or gone or pod.unschedulable) and self.placed.get(uid) != placed:
                self.placed[uid], self.changed_at = placed, time.monotonic()

    async def keep_only(self, listed: set[str]) -> None:
        """An outcome stands, even if its pod is deleted later."""


async def replay(
    api: Api,
    nodes: list[Manifest],
    pods: list[Manifest],
    namespace: str,
    progress: Callable[[int], None],
) -> Result:
    async for node in listing.each(api, listing.NODES, labelSelector=f"!{SIMULATED}"):
        raise InputError(
            f"Node {node.metadata.name} is not simulated, so this may be a real cluster. "
            "replay only runs on one from `gpuslice up`."
        )
    await _create_namespace(api, namespace)
    await create_all(api, listing.NODES.path, nodes)

    kind = listing.Kind(f"/api/v1/namespaces/{namespace}/pods", PodObject)
    outcomes = _Outcomes()
    started = outcomes.changed_at
    async with asyncio.TaskGroup() as group:
        watching = group.create_task(Reflector(api, kind, outcomes).follow())
        group.create_task(create_all(api, kind.path, pods))
        # A pod may be told to wait just before the news of its node arrives, so let things settle.
        while len(outcomes.placed) < len(pods) or time.monotonic() - outcomes.changed_at < 1:
            if time.monotonic() - outcomes.changed_at > _STALL_SECONDS:
                raise Outage(
                    f"No pod was scheduled for {_STALL_SECONDS} s. Are the services ready?"
                )
            progress(len(outcomes.placed))
            await asyncio.sleep(0.2)
        watching.cancel()
    placed = sum(outcomes.placed.values())
    seconds = round(outcomes.changed_at - started, 1)
    return Result(len(nodes), len(pods), placed, len(pods) - placed, seconds)


async def _create_namespace(api: Api, name: str) -> None:
    try:
        await api.send("POST", listing.NAMESPACES.path, {"metadata": {"name": name}})
    except Conflict:
        raise InputError(f"The namespace {name} exists. Delete it, or pass --namespace.") from None
    except Refused as refusal:
        raise InputError(str(refusal)) from None
    # Pods are refused until the namespace has its account, so do not wait for the controller.
    await create_all(
        api, f"/api/v1/namespaces/{name}/serviceaccounts", [{"metadata": {"name": "default"}}]
    )
