"""The scaler's tasks. It keeps no state: each round starts from what the API server holds."""

import asyncio
import time
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

from prometheus_client import Gauge

from gpuslice.scaler.changes import pending
from gpuslice.scaler.placeholders import OWNER, Placeholders
from gpuslice.survey import tables
from gpuslice.survey.cache import Cache
from gpuslice_core.diagnosis.growth import Growth, growth
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, rights
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.informer import Informer
from gpuslice_core.kube.rights import Right
from gpuslice_core.model.catalog import SOURCES, key_of
from gpuslice_core.model.node_pool import NodePool
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task, probe
from gpuslice_core.scheduling.state.snapshot import Snapshot

NEEDED = Gauge("gpuslice_nodes_needed", "New nodes that would let waiting pods start.", ["pool"])
STARTING = Gauge("gpuslice_nodes_starting", "Nodes that have joined, but take no pod.", ["pool"])
UNHELPED = Gauge("gpuslice_unhelped_pods", "Waiting pods that no new node would let start.")

_SHARE_OF_TIME = 0.25  # That rounds may take.
_LONGEST_PAUSE = 60  # A task that is silent for long counts as hung.


@dataclass(frozen=True)
class Settings:
    pools: Sequence[NodePool]
    policy: str
    interval: float
    node_startup: float
    placeholders: bool
    namespace: str
    image: str


class Scaler:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings, self._cache = api, settings, Cache()
        self._tables = {
            table: Informer[Any, object](key_of, source.read, lambda: None)
            for table, source in SOURCES.items()
        }
        self._placeholders: Placeholders | None = None
        if settings.placeholders:
            self._placeholders = Placeholders(
                api, settings.namespace, settings.pools, settings.image
            )
        self._last: dict[str, int] = {}  # What the last round found needed.
        self._due = 0.0

    def tasks(self) -> dict[str, Task]:
        api, needed = self._api, _rights(self._settings)
        return {
            **self._cache.followers(api),
            **{t: each.follower(api, listing.CATALOG[t]) for t, each in self._tables.items()},
            **({"posted": self._placeholders.follower()} if self._placeholders else {}),
            "rights": probe(lambda: rights.require(api, "scaler", needed), every=5),
            "scale": self._run,
        }

    async def _run(self, pulse: Pulse) -> None:
        while True:
            await asyncio.sleep(max(self._due - time.monotonic(), 0))
            self._require_current()
            started = time.monotonic()
            try:
                await self._round()
            finally:  # Also after an outage, which restarts this task at once.
                spent = time.monotonic() - started
                period = max(self._settings.interval, spent / _SHARE_OF_TIME)
                self._due = started + min(period, spent + _LONGEST_PAUSE)
            pulse.ok()

    def _require_current(self) -> None:
        """With half a list, it would lift the protection of nodes that are in use."""
        informers: list[Informer[Any, Any]] = [self._cache.nodes, self._cache.pods]
        informers += self._tables.values()
        if self._placeholders:
            informers.append(self._placeholders.posted)
        for each in informers:
            if each.problem or not each.listed:
                raise Outage(each.problem or "Starting.")

    async def _round(self) -> None:
        settings, now = self._settings, time.time()
        # Read in one go: a pod that is bound meanwhile would count twice, or not at all.
        snapshot, waiting = self._cache.snapshot(), self._cache.waiting()
        nodes = self._cache.nodes.items
        ages = {name: now - each.joined for name, each in nodes.items() if each.joined}
        await self._fill_catalog(snapshot, has_gangs=any(pod.gang for pod in waiting))
        simulate = partial(growth, policy=settings.policy, startup=settings.node_startup)
        found = await asyncio.to_thread(simulate, snapshot, waiting, settings.pools, ages)
        ours = await self._placeholders.read() if self._placeholders else []
        wanted = self._confirmed(found, pending(ours, snapshot.nodes))
        _publish(NEEDED, wanted)
        _publish(STARTING, found.starting)
        UNHELPED.set(found.unhelped)
        if self._placeholders:
            await self._placeholders.keep(ours, snapshot, found.counted_on, wanted)

    async def _fill_catalog(self, snapshot: Snapshot, has_gangs: bool) -> None:
        for table, informer in self._tables.items():
            tables.replace(snapshot, table, informer.items)
        if has_gangs:
            await tables.fill_gangs(self._api, snapshot, self._cache.memberships())

    def _confirmed(self, found: Growth, asked: Mapping[str, Sized]) -> dict[str, int]:
        """A need must last two rounds, which gives a preemption time to begin.

        After a restart, the placeholders that are pending stand for the round before.
        """
        last, self._last = self._last, found.needed
        return {
            pool: min(needed, last.get(pool, len(asked.get(pool, ()))))
            for pool, needed in found.needed.items()
        }


def _publish(gauge: Gauge, by_pool: dict[str, int]) -> None:
    for metric in gauge.collect():
        for pool in {sample.labels["pool"] for sample in metric.samples} - by_pool.keys():
            gauge.remove(pool)
    for pool, value in by_pool.items():
        gauge.labels(pool).set(value)


def _rights(settings: Settings) -> list[Right]:
    """It reads what the watcher reads."""
    needed = [each for each in rights.NEEDED["watcher"] if each.verb in ("list", "watch")]
    if settings.placeholders:
        needed += [Right(v, "pods", namespace=settings.namespace) for v in ("create", "delete")]
        needed.append(Right("get", "configmaps", name=OWNER, namespace=settings.namespace))
    return needed
