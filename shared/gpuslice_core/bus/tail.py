"""Following a stream of which every reader needs every entry."""

from gpuslice_core.bus.store import Store
from gpuslice_core.bus.streams import Message, messages, position

_BATCH = 2000


class Tail:
    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream = store, stream
        self.read_to = "0-0"
        self.missed = False  # Entries were trimmed before we read them. The reader resets it.

    async def skip_to_end(self) -> None:
        async with self._store.session() as redis:
            newest = await redis.xrevrange(self._stream, count=1)
        self.read_to = newest[0][0].decode() if newest else "0-0"

    async def read(self, wait: float) -> list[Message]:
        block = int(wait * 1000) or None  # To Redis, 0 means for ever.
        async with self._store.session() as redis:
            found = messages(await redis.xread({self._stream: self.read_to}, _BATCH, block))
            # Only a reader that is far behind can have been overtaken by the trimming.
            if len(found) == _BATCH and (oldest := await redis.xrange(self._stream, count=1)):
                self.missed |= position(oldest[0][0].decode()) > position(self.read_to)
        if found:
            self.read_to = found[-1].id
        return found
