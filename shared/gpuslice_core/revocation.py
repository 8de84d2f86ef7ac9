"""Giving up a reservation: the one procedure that takes both the ledger and the API server."""

from gpuslice_core.bus.store import Store
from gpuslice_core.kube import pods
from gpuslice_core.kube.api import Api
from gpuslice_core.ledger import reservations
from gpuslice_core.ledger.reservations import Reservation


async def revoke(store: Store, api: Api, reservation: Reservation, reason: str) -> bool:
    """Free the reservation's cards, unless a Binding got there first. Returns whether it did.

    A binder may be paused with a Binding in its hand, for any length of time. The mark stops new
    Bindings, and the fence voids those already made, whose resourceVersion is older. Only the
    fence's own reply can show that none landed before it. If one did, or the pod is gone, the
    watcher will see that and settle the booking.
    """
    if not await reservations.mark_revoking(store, reservation):
        return False
    fenced = await pods.fence(api, reservation.pod.ref)
    if fenced is None or fenced.spec.node_name:
        return False
    return await reservations.release(store, reservation, reason)
