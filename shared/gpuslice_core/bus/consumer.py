"""Working through a stream together with other replicas, each entry going to one of them."""

import asyncio
import secrets
import socket
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import structlog
from prometheus_client import Counter

from gpuslice_core.bus import dead
from gpuslice_core.bus.store import Refusal, Store
from gpuslice_core.bus.streams import Message, messages
from gpuslice_core.errors import Outage
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.metrics import start_at_zero
from gpuslice_core.runtime.timing import Every

log = structlog.get_logger()
HANDLED = Counter("gpuslice_messages", "Keys handled, by stream and result.", ["stream", "result"])

GROUP = "gpuslice"
MAX_DELIVERIES = 5
_ABANDONED_MS = 2000  # An entry that is unacknowledged for this long goes to whoever asks.
_DEPARTED_MS = 60_000


class Consumer:
    """Calls `handle(key)` for each entry, and for each key that `sweep` finds in the ledger.

    Up to `window` keys are handled at once, and no key twice at once. If a handler raises, its
    entry stays pending and comes round again, like the entries of a replica that died.
    """

    def __init__(
        self,
        store: Store,
        stream: str,
        *,
        handle: Callable[[str], Awaitable[None]],
        sweep: Callable[[], Awaitable[Iterable[str]]],
        sweep_every: float,
        window: int,
    ) -> None:
        self.idle = asyncio.Event()  # Set while nothing is being handled or waits to be.
        self._store, self._stream = store, stream
        self._handle, self._sweep = handle, sweep
        self._window = window
        start_at_zero(HANDLED, [stream], ("done", "postponed", "failed", "dead"))
        self._name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._sweep_due, self._claim_due = Every(sweep_every), Every(0.5)
        self._tidy_due = Every(_DEPARTED_MS / 1000 / 4)
        self._claim_from = b"0-0"
        self._swept: deque[str] = deque()
        self._due: dict[str, list[str]] = {}  # Keys to handle (again), with their entry ids.
        self._running: set[str] = set()
        self._held: set[str] = set()
        self._done: list[str] = []
        self._drained = False
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def run(self, pulse: Pulse) -> None:
        """Until an outage. Its entries stay pending, so a later run starts from nothing."""
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    try:
                        await self._turn(tasks)
                    except Refusal as refusal:
                        # A flush or a rebuild takes the stream away, group and all.
                        if refusal.code not in ("NOGROUP", "UNBLOCKED"):
                            raise
                        await self._join()
                    pulse.ok()
        finally:
            for state in (self._due, self._running, self._held, self._done, self._swept):
                state.clear()
            self._has_room.set()
            self._sweep_due.reset()  # If it was the sweep that failed, only a sweep shows recovery.

    async def _turn(self, tasks: asyncio.TaskGroup) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await self._has_room.wait()
        if len(self._done) >= self._window:  # Otherwise with the next claim.
            await self._acknowledge()
        if (room := self._window - len(self._running)) <= 0:
            return
        # Entries that failed before get half the room at most, so they cannot crowd out new ones.
        claimed = await self._claim(max(1, room // 2)) if self._claim_due() else []
        room = max(1, room - len(claimed))
        fresh = await self._read(room, wait=not (claimed or self._swept))
        for message in claimed + fresh:
            self._start(tasks, message.key, message.id)

        self._drained = len(fresh) < room
        if self._drained and not self._swept and self._sweep_due():
            self._swept.extend(await self._sweep())
        while self._swept and len(self._running) < self._window:
            if (key := self._swept.popleft()) not in self._running:
                self._start(tasks, key, None)
        if self._tidy_due():
            await self._drop_departed()
        self._signal()

    def _start(self, tasks: asyncio.TaskGroup, key: str, entry_id: str | None) -> None:
        ids = self._due.setdefault(key, [])
        if entry_id:
            ids.append(entry_id)
            self._held.add(entry_id)
        if key not in self._running:
            self._running.add(key)
            tasks.create_task(self._work(key))
            self._signal()

    async def _work(self, key: str) -> None:
        while (ids := self._due.pop(key, None)) is not None:
            try:
                await self._handle(key)
            except Outage as outage:
                result = "postponed"
                log.warning("postponed", stream=self._stream, key=key, cause=str(outage))
            except Exception as error:
                result = "failed"
                log.exception("handler failed", stream=self._stream, key=key)
                await self._bury_if_hopeless(key, ids, error)
            else:
                result = "done"
                self._done += ids
            HANDLED.labels(self._stream, result).inc()
            self._held.difference_update(ids)
        self._running.discard(key)
        self._signal()

    def _signal(self) -> None:
        # Waiting for half the window to empty keeps reads large.
        (self._has_room.set if len(self._running) <= self._window // 2 else self._has_room.clear)()
        (self.idle.set if self._drained and not self._running else self.idle.clear)()

    async def _join(self) -> None:
        try:
            async with self._store.session() as redis:
                await redis.xgroup_create(self._stream, GROUP, id="0", mkstream=True)
        except Refusal as refusal:
            if refusal.code != "BUSYGROUP":
                raise

    async def _read(self, count: int, *, wait: bool) -> list[Message]:
        async with self._store.session() as redis:
            unread, block = {self._stream: ">"}, 500 if wait else None
            return messages(await redis.xreadgroup(GROUP, self._name, unread, count, block))

    async def _claim(self, count: int) -> list[Message]:
        await self._acknowledge()
        async with self._store.session() as redis:
            self._claim_from, entries, _ = await redis.xautoclaim(
                self._stream, GROUP, self._name, _ABANDONED_MS, self._claim_from, count
            )
        return [m for entry in entries if (m := Message.of(*entry)).id not in self._held]

    async def _acknowledge(self) -> None:
        done, self._done = self._done, []
        if done:
            async with self._store.session() as redis:
                await redis.xack(self._stream, GROUP, *done)

    async def _bury_if_hopeless(self, key: str, ids: list[str], error: Exception) -> None:
        for entry_id in ids:
            async with self._store.session() as redis:
                pending = await redis.xpending_range(self._stream, GROUP, entry_id, entry_id, 1)
            if pending and pending[0]["times_delivered"] >= MAX_DELIVERIES:
                await dead.bury(self._store, self._stream, key, error)
                self._done.append(entry_id)
                HANDLED.labels(self._stream, "dead").inc()

    async def _drop_departed(self) -> None:
        """Redis remembers every consumer that ever read, until it is told not to."""
        async with self._store.session() as redis:
            if not await redis.exists(self._stream):
                return
            for other in await redis.xinfo_consumers(self._stream, GROUP):
                if other["idle"] > _DEPARTED_MS and not other["pending"]:
                    await redis.xgroup_delconsumer(self._stream, GROUP, other["name"])
