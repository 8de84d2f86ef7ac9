"""Revoking reservations that no binder has bound in time."""

import asyncio

import structlog
from aiolimiter import AsyncLimiter
from prometheus_client import Counter

from gpuslice.gc.settings import Settings
from gpuslice_core.bus.store import Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube import events
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.ledger import reservations
from gpuslice_core.ledger.reservations import Reservation
from gpuslice_core.revocation import revoke
from gpuslice_core.runtime.health import Pulse

log = structlog.get_logger()
REVOKED = Counter("gpuslice_revoked_reservations", "Stuck reservations that gc has freed.")


class StuckReservations:
    def __init__(self, store: Store, api: Api, settings: Settings) -> None:
        self._store, self._api, self._settings = store, api, settings
        self._rate = AsyncLimiter(1, 1 / settings.rate)

    async def run(self, pulse: Pulse) -> None:
        timeout = self._settings.reservation_timeout
        while True:
            stuck = await reservations.older_than(self._store, timeout)
            pulse.ok()
            # By the time a pod's turn comes it may have a new reservation, so read them all now.
            for reservation in [await self._read(uid) for uid in stuck]:
                if reservation:
                    await self._rate.acquire()
                    await self._revoke(reservation)
                    pulse.beat()
            await asyncio.sleep(timeout if self._settings.dry_run else min(2, timeout))

    async def _read(self, uid: str) -> Reservation | None:
        try:
            return await reservations.get(self._store, uid)
        except ValueError as error:
            log.error("ledger entry cannot be read", key=uid, cause=repr(error))
            return None

    async def _revoke(self, reservation: Reservation) -> None:
        pod = reservation.pod.ref
        about = {"pod": str(pod), "node": reservation.node}
        if self._settings.dry_run:
            log.info("would revoke reservation", **about)
            return
        reason = (
            f"The pod was reserved on {reservation.node} but not bound within "
            f"{self._settings.reservation_timeout:g} s. See whether the binder is ready."
        )
        try:
            if not await revoke(self._store, self._api, reservation, reason):
                return
        except (Outage, ApiError) as error:
            log.warning("cannot revoke reservation", error=str(error), **about)
            return
        REVOKED.inc()
        log.warning("revoked reservation", **about)
        await events.record(
            self._api, pod, "Warning", "ReservationRevoked", reason, once_per=reservation.id
        )
