"""Turning one reservation into a Binding, or giving it up."""

import time
from collections.abc import Callable

import structlog
from prometheus_client import Counter, Histogram

from gpuslice_core.bus.store import Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube import pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict, NotFound, Refused
from gpuslice_core.kube.retry import retrying
from gpuslice_core.ledger import reservations
from gpuslice_core.ledger.reservations import Reservation
from gpuslice_core.model import names
from gpuslice_core.model.assignment import write_assignment
from gpuslice_core.model.objects import PodObject, PodRef
from gpuslice_core.model.pod import is_bindable, read_pod
from gpuslice_core.revocation import revoke
from gpuslice_core.runtime.metrics import start_at_zero

log = structlog.get_logger()
BINDINGS = Counter("gpuslice_bindings", "Bindings sent, by result.", ["result"])
LATENCY = Histogram("gpuslice_binding_seconds", "Time for the API server to accept a Binding.")
WAITED = Histogram(
    "gpuslice_pod_wait_seconds",
    "Time from the watcher's first sight of a pod to its Binding.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120, 600, 3600),
)


class Binder:
    def __init__(self, store: Store, api: Api, on_bound: Callable[[Reservation], None]) -> None:
        self._store, self._api, self._on_bound = store, api, on_bound
        self._reader = reservations.Reader(store)
        start_at_zero(BINDINGS, ("bound", "conflict", "gone", "refused"))

    async def bind(self, uid: str) -> None:
        """Bind the pod as it is reserved now.

        A Binding is safe because its resourceVersion was read no later than the reservation was
        last seen live: whoever frees the reservation changes that version first. So each attempt
        reads the pod (if it must) before the ledger, and never the other way round.
        """
        conflicted: PodRef | None = None

        async def once() -> None:
            nonlocal conflicted
            live = await pods.read(self._api, conflicted) if conflicted else None
            if conflicted and not (live and is_bindable(live)):
                return  # The watcher sees the same, and settles the booking.
            if reservation := await self._reader.get(uid):
                try:
                    await self._attempt(reservation, live)
                except Conflict:
                    BINDINGS.labels("conflict").inc()
                    conflicted = reservation.pod.ref
                    raise

        try:
            await retrying(Conflict)(once)
        except Conflict as conflict:
            raise Outage(f"The pod keeps changing: {conflict}") from None

    async def _attempt(self, reservation: Reservation, live: PodObject | None) -> None:
        if reservation.revoking:
            return await self._give_up(reservation, "An earlier reservation was given up.")
        if not (host := reservation.host):  # The API server would accept the Binding all the same.
            return await self._give_up(reservation, f"Node {reservation.node} vanished.")
        # An agent closes its cards before it stops, and a pod that came later would fail.
        if reservation.booking.cards.keys() - {c.uuid for c in host.cards if host.is_open(c)}:
            return await self._give_up(reservation, f"Its card on {reservation.node} was closed.")

        pod = read_pod(live) if live else reservation.pod
        version = live.metadata.resource_version if live else reservation.resource_version
        if pod.needs.problem or pod.needs.resources != reservation.booking.resources:
            return await self._give_up(reservation, "The pod changed after it was reserved.")

        assignment = reservation.booking.assignment
        annotations = (
            {names.ASSIGNMENT: write_assignment(assignment)} if assignment or pod.annotated else {}
        )
        started = time.perf_counter()
        try:
            await pods.bind(self._api, pod.ref, version, reservation.node, annotations)
        except NotFound:
            BINDINGS.labels("gone").inc()
        except Refused as refusal:
            BINDINGS.labels("refused").inc()
            await self._give_up(reservation, f"The API server refused the Binding: {refusal}")
        else:
            LATENCY.observe(took := time.perf_counter() - started)
            WAITED.observe(reservation.waited + took)
            BINDINGS.labels("bound").inc()
            cards = list(reservation.booking.cards)
            log.info("bound", pod=str(pod.ref), node=reservation.node, cards=cards)
            self._on_bound(reservation)
        return None

    async def _give_up(self, reservation: Reservation, reason: str) -> None:
        if await revoke(self._store, self._api, reservation, reason):
            log.warning("reservation given up", pod=str(reservation.pod.ref), cause=reason)
