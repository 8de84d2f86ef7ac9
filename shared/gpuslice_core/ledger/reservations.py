"""Reservations: the whole contract between an allocator and whoever binds or revokes."""

from dataclasses import dataclass

import msgspec

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys, scripts
from gpuslice_core.model.booking import Booking
from gpuslice_core.model.node import Node
from gpuslice_core.model.pod import Pod

MAX_BACKOFF = 30


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    revoking: bool
    node: str
    host: Node | None  # None if it has vanished.
    pod: Pod
    resource_version: str  # The pod's, as the ledger held it when this was read.
    booking: Booking


async def get(store: Store, uid: str) -> Reservation | None:
    """The pod's reservation, as a trusted ledger holds it now."""
    (found,) = await scripts.run(store, "reservations", uids=[uid])
    if not found:
        return None
    reservation_id, state, node, host, pod, resource_version, booking = found
    return Reservation(
        id=reservation_id.decode(),
        revoking=state != b"reserved",
        node=node.decode(),
        host=msgspec.json.decode(host, type=Node) if host else None,
        pod=msgspec.json.decode(pod, type=Pod),
        resource_version=resource_version.decode(),
        booking=msgspec.json.decode(booking, type=Booking),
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
