"""The cluster's nodes and pods, read once or followed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from gpuslice.survey import lookup, tables
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.informer import Informer
from gpuslice_core.model.booking import Booking, read_booking
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.gang import Membership, Succeeded
from gpuslice_core.model.node import Node, current_use, read_node
from gpuslice_core.model.objects import NodeObject, PodObject, PodRef
from gpuslice_core.model.pod import Pod, is_ours, owner_of, read_pod, read_success
from gpuslice_core.model.report import Report, read_report
from gpuslice_core.runtime.service import Task
from gpuslice_core.scheduling.state.snapshot import Snapshot


class Machine(NamedTuple):
    node: Node
    cordoned: bool
    address: str
    report: Report
    joined: float | None  # In Unix time.


class Bound(NamedTuple):
    ref: PodRef
    node: str
    booking: Booking | None  # None once it has finished.
    terminating: bool
    success: Succeeded | None = None
    owner: str = ""
    ready: bool = False


class Unbound(NamedTuple):
    pod: Pod
    reason: str
    gated: bool
    owner: str


class Cache:
    def __init__(self, namespace: str = "") -> None:
        """With a namespace it has that one's pods and no nodes, for a user who may see no more."""
        self.namespace = namespace
        self._pods_kind = lookup.pods_in(namespace) if namespace else listing.PODS
        self.changed = asyncio.Event()
        self.nodes = Informer[NodeObject, Machine](
            lambda node: node.metadata.name, _machine, self.changed.set
        )
        self.pods = Informer[PodObject, Bound | Unbound](
            lambda pod: pod.metadata.uid, _pod, self.changed.set
        )
        self._snapshot = Snapshot()
        self._vanished: set[str] = set()  # The nodes of which the snapshot has only bookings.
        self._spare: Cache | None = None
        self._lending = asyncio.Lock()

    @classmethod
    async def taken(cls, api: Api, namespace: str = "") -> "Cache":
        cache = cls(namespace)
        if not namespace:
            await cache.nodes.fill(api, listing.NODES)
        await cache.pods.fill(api, cache._pods_kind)
        return cache

    @classmethod
    async def of_node(cls, api: Api, name: str) -> "Cache":
        """One node and its pods."""
        cache = cls()
        nodes = listing.each(api, listing.NODES, fieldSelector=f"metadata.name={name}")
        await cache.nodes.apply([(node, False) async for node in nodes])
        pods = listing.each(api, listing.PODS, fieldSelector=f"spec.nodeName={name}")
        await cache.pods.apply([(pod, False) async for pod in pods])
        return cache

    def narrowed_to(self, node: str) -> "Cache":
        """As `of_node`, from what is known already."""
        cache = Cache()
        cache.nodes.items = {node: self.nodes.items[node]}
        cache.pods.items = {each.ref.uid: each for each in self.bound() if each.node == node}
        return cache

    @asynccontextmanager
    async def borrowed(self) -> AsyncIterator["Cache"]:
        """A copy as of now, which one caller at a time may change.

        Its snapshot is kept for the next caller, who then pays only for the nodes that differ.
        """
        async with self._lending:
            spare = self._spare = self._spare or Cache()
            spare.nodes.items, spare.pods.items = dict(self.nodes.items), dict(self.pods.items)
            # The last caller's what-ifs may have left nominations. `snapshot` puts the nodes back.
            for name in list(spare._snapshot.with_nominations):
                spare._snapshot.put(name, None)
            yield spare

    def followers(self, api: Api) -> dict[str, Task]:
        nodes = {} if self.namespace else {"nodes": self.nodes.follower(api, listing.NODES)}
        return nodes | {"pods": self.pods.follower(api, self._pods_kind)}

    @property
    def listed(self) -> bool:
        """Half a list would show free cards that are not, and ghosts that are none."""
        return self.nodes.listed and self.pods.listed

    @property
    def problem(self) -> str:
        return self.nodes.problem or self.pods.problem

    def bound(self) -> list[Bound]:
        return [each for each in self.pods.items.values() if isinstance(each, Bound)]

    def unbound(self) -> list[Unbound]:
        return [each for each in self.pods.items.values() if isinstance(each, Unbound)]

    def refs(self) -> list[PodRef]:
        pods = self.pods.items.values()
        return [each.ref if isinstance(each, Bound) else each.pod.ref for each in pods]

    def forget(self, uid: str) -> None:
        self.pods.items.pop(uid, None)

    def terminating(self) -> set[str]:
        return {bound.ref.uid for bound in self.bound() if bound.terminating}

    def waiting(self) -> list[Pod]:
        """Those that are in the allocator's queue."""
        return [each.pod for each in self.unbound() if not (each.gated or each.pod.needs.problem)]

    def memberships(self) -> set[Membership]:
        said = [each.booking.gang for each in self.bound() if each.booking]
        return {each for each in [*said, *(pod.gang for pod in self.waiting())] if each}

    def snapshot(self) -> Snapshot:
        """As an allocator has it, less reservations and nominations, which are in the ledger.

        Each call brings the same object up to date.
        """
        snapshot, nodes, succeeded = self._snapshot, self.nodes.items, {}
        bookings = defaultdict[str, dict[str, Booking]](dict)
        for bound in self.bound():
            if bound.booking:
                bookings[bound.node][bound.ref.uid] = bound.booking
            if bound.success:
                succeeded[bound.ref.uid] = bound.success
        tables.replace(snapshot, "succeeded", succeeded)
        # Pods on a vanished node still count against their team's limit.
        before, self._vanished = self._vanished, bookings.keys() - nodes.keys()
        for name in (snapshot.nodes.keys() | before | self._vanished) - nodes.keys():
            snapshot.put(name, NodeEntry(None, bookings[name]) if name in bookings else None)
        for name, machine in nodes.items():
            info = snapshot.nodes.get(name)
            if not info or (info.node, info.bookings) != (machine.node, bookings[name]):
                snapshot.put(name, NodeEntry(machine.node, bookings[name]))
        return snapshot


def _machine(found: NodeObject) -> Machine:
    addresses = (each.address for each in found.status.addresses if each.type == "InternalIP")
    report = replace(read_report(found.metadata.annotations), used=current_use(found))
    node = read_node(found)
    node = node if report.is_current(time.time()) else replace(node, idle=())
    created = found.metadata.creation_timestamp
    joined = created.timestamp() if created else None
    return Machine(node, found.spec.unschedulable, next(addresses, ""), report, joined)


def _pod(pod: PodObject) -> Bound | Unbound | None:
    if node := pod.spec.node_name:
        booking = None if pod.finished else read_booking(pod)
        success, ready = read_success(pod), bool(pod.condition("Ready"))
        return Bound(pod.ref, node, booking, pod.terminating, success, owner_of(pod), ready)
    if is_ours(pod) and not pod.finished and not pod.terminating:
        said, gated = pod.unschedulable, bool(pod.spec.scheduling_gates)
        return Unbound(
            read_pod(pod), said.message if said else "Not judged yet.", gated, owner_of(pod)
        )
    return None
