"""One watcher leads and writes. The others stand by."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import structlog
from prometheus_client import Counter, Gauge

from gpuslice.watcher import mirror
from gpuslice.watcher.groups import Groups
from gpuslice.watcher.rebuild import clear_the_ground
from gpuslice_core.bus.store import Store
from gpuslice_core.errors import Outage, first
from gpuslice_core.kube import listing, rights
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Denied
from gpuslice_core.kube.listing import Reflector
from gpuslice_core.ledger.lease import TERM, WatcherLease
from gpuslice_core.model.objects import Object
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task, probe

log = structlog.get_logger()
LEADING = Gauge("gpuslice_watcher_leading", "1 while this watcher holds the lease.")
REBUILDS = Counter("gpuslice_ledger_rebuilds", "Rebuilds of the ledger that were completed.")
WATCH_AGE = Gauge("gpuslice_watch_age_seconds", "Time since a watch last proved alive.", ["kind"])

_TICK = TERM / 10


def tasks(store: Store, api: Api) -> dict[str, Task]:
    return {
        "mirror": Watcher(store, api).run,
        "rights": probe(lambda: rights.require(api, "watcher"), every=5),
    }


class Watcher:
    def __init__(self, store: Store, api: Api) -> None:
        self._api = api
        self._lease = WatcherLease(store)
        self._sealed = False
        _restart_age("node")
        _restart_age("pod")

    async def run(self, pulse: Pulse) -> None:
        self._lease = self._lease.next()
        while not await self._lease.acquire():
            pulse.ok()
            await asyncio.sleep(_TICK)
        LEADING.set(1)
        try:
            self._sealed = await self._lease.renew()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_lease())
                group.create_task(self._lead(pulse))
        except* ApiError as errors:
            raise Outage(f"The API server refused a list or a watch: {first(errors)}") from None
        finally:
            # Whatever stops us, another watcher may do better, and need not wait out the term.
            LEADING.set(0)
            mirror.UNREADABLE.clear()  # Only the leader will see them mended.
            with suppress(Outage):
                await self._lease.resign()

    async def _keep_lease(self) -> None:
        while True:
            was_sealed = self._sealed
            if not await self._lease.renew() and was_sealed:
                raise Outage("The ledger is no longer trusted. Rebuilding it.")
            await asyncio.sleep(_TICK)

    async def _lead(self, pulse: Pulse) -> None:
        lease, api = self._lease, self._api
        nodes = Reflector(api, listing.NODES, mirror.nodes(lease, pulse))
        pods = Reflector(api, listing.PODS, pod_mirror := mirror.pods(lease, pulse))
        nodes.on_news, pods.on_news = partial(_restart_age, "node"), partial(_restart_age, "pod")
        if not self._sealed:
            await clear_the_ground(lease, api, pulse)
        async with asyncio.TaskGroup() as group:
            for table, kind in listing.CATALOG.items():
                catalog = Reflector(api, kind, mirror.cataloged(table, lease, pulse))
                with suppress(Denied):
                    await catalog.relist()
                group.create_task(_follow_if_allowed(catalog))
            pod_groups = Groups(api, lease, pulse, group)
            await pod_groups.start()
            pod_mirror.prepare = pod_groups.prepare_for
            await nodes.relist()
            await pods.relist()
            if not self._sealed:
                await lease.seal()
                self._sealed = True
                REBUILDS.inc()
                log.info("ledger rebuilt")
            log.info("leading")
            pulse.ok()
            group.create_task(nodes.follow())
            group.create_task(pods.follow())


async def _follow_if_allowed(reflector: Reflector[Object]) -> None:
    """Only some pods need a table of the catalog, so go on without one that is denied."""
    while True:
        with suppress(Denied):  # The probe of our rights reports it.
            await reflector.follow()
        await asyncio.sleep(2)


def _restart_age(kind: str) -> None:
    since = time.monotonic()
    WATCH_AGE.labels(kind).set_function(lambda: time.monotonic() - since)
