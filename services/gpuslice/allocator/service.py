"""The allocator's loop: catch up and, if it leads, decide and commit. A standby only catches up."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import structlog
from prometheus_client import Counter, Gauge, Histogram

from gpuslice.allocator import gauges
from gpuslice.allocator.booked import BookedSeconds
from gpuslice.allocator.cache import Cache, Outdated
from gpuslice.allocator.extender import Extender
from gpuslice.allocator.routes import application
from gpuslice_core.bus import lag, streams
from gpuslice_core.bus.store import Store
from gpuslice_core.bus.tail import Tail
from gpuslice_core.errors import Outage
from gpuslice_core.ledger import plans, reading
from gpuslice_core.ledger.lease import TERM, Grant, Lease
from gpuslice_core.model.eviction import Mode
from gpuslice_core.model.plan import Batch
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Address, Task, idle, listening, probe
from gpuslice_core.runtime.timing import Every
from gpuslice_core.scheduling.cycle import Planner
from gpuslice_core.scheduling.gang.warden import GANG_TIMEOUT
from gpuslice_core.scheduling.preempt.mover import USUAL_MOVES, MoveLimits

log = structlog.get_logger()
LEADING = Gauge("gpuslice_allocator_leading", "1 while this allocator holds the lease.")
RESERVED = Counter("gpuslice_reservations", "Pods reserved.")
CONFLICTS = Counter("gpuslice_reservation_conflicts", "Placements that the ledger refused.")
WAITING = Gauge("gpuslice_waiting_pods", "Pods that wait for a place.")
GROUPS = Gauge("gpuslice_waiting_groups", "Groups of like waiting pods. Each is tried as one.")
NODES = Gauge("gpuslice_nodes", "Nodes in this allocator's cache.")
DECIDING = Histogram(
    "gpuslice_batch_seconds",
    "Time to decide one batch that placed or told a pod.",
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.2, 1, 5),
)

_TICK = TERM / 10  # How often the lease is looked at, and how late a back-off may end.
# A gang is decided in one go, with no renewal of the lease. This is well below the slowest rate.
_MEMBERS_PER_SECOND = 100


class Settings(NamedTuple):
    policy: str
    preemption: Mode = Mode.ON
    gang_timeout: float = GANG_TIMEOUT
    moves: MoveLimits = USUAL_MOVES


def tasks(
    store: Store, settings: Settings, listen: Address | None, unit_mib: int
) -> dict[str, Task]:
    extender, lease = Extender(store), Lease(store)
    events: Tail | None = None

    async def allocate(pulse: Pulse) -> None:
        nonlocal events, lease
        # An outage, too, ends the allocator: after a lost reply, only the ledger knows.
        while True:
            allocator = Allocator(store, settings, lease := lease.next())
            try:
                with suppress(Outdated):
                    await allocator.cycle()
                    extender.planner, events = allocator.planner, allocator.cache.events
                    await allocator.run(pulse)
            finally:
                extender.planner = events = None
                await allocator.resign()

    async def measure_lag() -> None:
        if events:
            await lag.measure(store, streams.EVENTS, events.read_to)

    async def extend(pulse: Pulse) -> None:
        assert listen
        async with listening(application(extender, unit_mib), listen, "--extender-listen"):
            await idle(pulse)

    utilisation = gauges.keep_current(lambda: extender.planner)
    always = {"allocate": allocate, "utilisation": utilisation, "lag": probe(measure_lag, every=2)}
    return always | ({"extender": extend} if listen else {})


class Allocator:
    def __init__(self, store: Store, settings: Settings, lease: Lease) -> None:
        policy, preemption, gang_timeout, moves = settings
        self.planner = Planner(policy, time.perf_counter, preemption, gang_timeout, moves=moves)
        self.cache = Cache(store, self.planner)
        self._store, self._lease, self._lease_due = store, lease, Every(_TICK)
        self._leading, self._term = False, TERM
        self._booked = BookedSeconds(self.planner.snapshot)

    async def run(self, pulse: Pulse) -> None:
        while True:
            pulse.ok()
            await self.cycle()

    async def cycle(self) -> None:
        planner = self.planner
        if planner.in_mid_pass:
            await asyncio.sleep(0)  # For health checks and extender calls.
        else:
            busy = self._leading and planner.has_work(time.time())
            await self.cache.catch_up(wait=0 if busy else _TICK)
        term = TERM + planner.largest_unit // _MEMBERS_PER_SECOND
        if self._lease_due() or term > self._term:
            await self._contend(term)
        if self._leading:
            started = time.perf_counter()
            batch = planner.decide(time.time())
            if batch.plans or batch.told:
                DECIDING.observe(time.perf_counter() - started)
                await self._commit(batch)
        WAITING.set(len(planner.queue))
        GROUPS.set(len(planner.queue.ready) + len(planner.queue.blocked))
        NODES.set(len(planner.snapshot.nodes))

    async def resign(self) -> None:
        """A standby then need not wait out the term."""
        LEADING.set(0)
        if self._leading:
            with suppress(Outage):
                await self._lease.resign()

    async def _contend(self, term: float = TERM) -> None:
        asked_at = time.time()  # A reply may be read long after the lease has passed to another.
        grant, self._term = await self._lease.acquire(term), term
        if self._leading and grant is Grant.REFUSED:
            raise Outdated
        if grant is Grant.KEPT:
            self._booked.count(until=asked_at)
        if grant is Grant.TAKEN:
            self._booked.begin_term(time.time())
            # A rule that spans nodes needs all that the last leader wrote, events or not.
            self._leading = True
            await self.cache.sweep()
            self.planner.take_over(await reading.reasons(self._store))
            LEADING.set(1)
            log.info("leading")

    async def _commit(self, batch: Batch) -> None:
        cache = self.cache
        if not (receipt := await plans.commit(self._lease, batch, cache.versions)):
            raise Outdated
        cache.versions |= receipt.versions
        cache.stale_nodes |= {
            n for plan in batch.plans for n in plan.nodes
        } - receipt.versions.keys()
        self.planner.retract(receipt.refused)
        refused = set(map(id, receipt.refused))
        for plan in batch.plans:
            if id(plan) in refused:
                CONFLICTS.inc(len(plan.placements))
                cache.stale_pods |= plan.uids
                continue
            RESERVED.inc(len(plan.placements))
            for placement in plan.placements:
                log.debug("reserved", pod=placement.booking.pod, node=placement.node)
            for _, node, nomination in plan.nominations:
                if nomination:
                    log.info(
                        "nominated", pod=nomination.booking.pod, node=node, state=nomination.state
                    )
