"""Reservations: the whole contract between an allocator and whoever binds or revokes."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys, scripts
from gpuslice_core.model.booking import Booking
from gpuslice_core.model.node import Node
from gpuslice_core.model.pod import Pod

MAX_BACKOFF = 30

_node = lru_cache(256)(msgspec.json.Decoder(Node).decode)  # Pods come in runs for one node.


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    revoking: bool
    node: str
    host: Node | None  # None if it has vanished.
    pod: Pod
    resource_version: str  # The pod's, as the ledger held it when this was read.
    booking: Booking
    waited: float = 0  # Seconds since the ledger first had the pod.


async def get(store: Store, uid: str) -> Reservation | None:
    """The pod's reservation, as a trusted ledger holds it now."""
    (found,) = await scripts.run(store, "reservations", uids=[uid])
    return _reservation(found)


class Reader:
    """Questions that are asked in the same turn of the event loop share one script."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._uids: list[str] = []
        self._answer: asyncio.Task[Any]

    async def get(self, uid: str) -> Reservation | None:
        if self._uids and self._answer.done():  # It was cancelled before it began.
            self._uids = []
        if not (position := len(self._uids)):
            self._answer = asyncio.create_task(self._ask())
        self._uids.append(uid)
        return _reservation((await self._answer)[position])

    async def _ask(self) -> Any:
        # Closed before it is sent: each answer must be newer than its question.
        uids, self._uids = self._uids, []
        return await scripts.run(self._store, "reservations", uids=uids)


def _reservation(found: Any) -> Reservation | None:
    if not found:
        return None
    reservation_id, state, node, host, pod, resource_version, booking, waited_ms = found
    return Reservation(
        id=reservation_id.decode(),
        revoking=state != b"reserved",
        node=node.decode(),
        host=_node(host) if host else None,
        pod=msgspec.json.decode(pod, type=Pod),
        resource_version=resource_version.decode(),
        booking=msgspec.json.decode(booking, type=Booking),
        waited=max(waited_ms, 0) / 1000,
    )


async def older_than(store: Store, seconds: float) -> list[str]:
    uids = await scripts.run(store, "overdue", key=keys.RESERVATIONS, age_ms=int(seconds * 1000))
    return [uid.decode() for uid in uids]


async def mark_revoking(store: Store, reservation: Reservation) -> bool:
    return bool(await scripts.run(store, "revoke", uid=reservation.pod.ref.uid, id=reservation.id))


async def release(store: Store, reservation: Reservation, reason: str) -> bool:
    released = await scripts.run(
        store,
        "release",
        uid=reservation.pod.ref.uid,
        id=reservation.id,
        reason=reason,
        max_backoff_ms=MAX_BACKOFF * 1000,
    )
    return bool(released)
