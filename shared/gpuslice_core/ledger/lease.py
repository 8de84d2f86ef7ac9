"""The watcher's side of the ledger. Each write checks that the lease is still ours."""

import secrets
import socket
from collections.abc import Sequence

from gpuslice_core.bus.store import Store
from gpuslice_core.ledger import keys, scripts
from gpuslice_core.ledger.changes import Change

TERM = 3.0  # Seconds without a renewal after which a standby may take over.
_CHANGES_PER_SCRIPT = 500


class Lease:
    """One turn at being the writer. After any failure, take the `next` turn and start over.

    That gives up the token, so a write that was delayed on its way can never land late.
    """

    def __init__(self, store: Store, previous: str = "") -> None:
        self._store = store
        self._token = secrets.token_hex(16)
        self._previous = previous

    def next(self) -> "Lease":
        return Lease(self._store, previous=self._token)

    async def acquire(self) -> bool:
        won = await scripts.run(
            self._store,
            "acquire",
            token=self._token,
            previous=self._previous,
            holder=socket.gethostname(),
            term_ms=int(TERM * 1000),
        )
        return bool(won)

    async def renew(self) -> bool:
        """Returns whether the ledger is trusted."""
        return await scripts.run(self._store, "renew", token=self._token) is not None

    async def resign(self) -> None:
        await scripts.run(self._store, "resign", token=self._token)

    async def wipe(self) -> None:
        """Withdraw trust, and delete the ledger, whatever its format."""
        cursor = b"0"
        while True:
            cursor = await scripts.run(self._store, "wipe", token=self._token, cursor=cursor)
            if cursor == b"0":
                return

    async def seal(self) -> None:
        await scripts.run(self._store, "seal", token=self._token)

    async def mirror(self, changes: Sequence[Change], listed: bool = False) -> None:
        for start in range(0, len(changes), _CHANGES_PER_SCRIPT):
            batch = changes[start : start + _CHANGES_PER_SCRIPT]
            await scripts.run(
                self._store, "mirror", token=self._token, changes=batch, listed=listed
            )

    async def known_nodes(self) -> set[str]:
        async with self._store.session() as redis:
            return _texts(await redis.smembers(keys.NODES))

    async def known_namespaces(self) -> set[str]:
        async with self._store.session() as redis:
            return _texts(await redis.hkeys(keys.NAMESPACES))

    async def known_pods(self) -> set[str]:
        async with self._store.session() as redis:
            return _texts([*await redis.smembers(keys.UNBOUND), *await redis.hkeys(keys.POD_NODES)])


def _texts(values: Sequence[bytes]) -> set[str]:
    return {value.decode() for value in values}
