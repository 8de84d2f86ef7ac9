"""Having the ledger repaired. Only the watcher writes it, so these only set the watcher off."""

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys


async def relist(store: Store) -> None:
    """Whoever takes the lease next starts with a list. Scheduling goes on meanwhile."""
    async with store.session() as redis:
        await redis.delete(keys.LEASE)


async def rebuild(store: Store) -> None:
    """Mends anything, but nothing is placed until it is done."""
    async with store.session() as redis:
        await redis.hdel(keys.META, "epoch")
