"""Following a stream of which every reader needs every entry."""

from gpuslice_core.bus.store import Store
from gpuslice_core.bus.streams import Lookahead, Message, messages, position

_BATCH = 2000


class Tail:
    def __init__(self, store: Store, stream: str, ahead: Lookahead) -> None:
        self._store, self._stream, self._ahead = store, stream, ahead
        self.read_to = "0-0"
        self.missed = False  # Entries were trimmed before we read them. The reader resets it.

    async def skip_to_end(self) -> None:
        async with self._store.session() as redis:
            newest = await redis.xrevrange(self._stream, count=1)
        self.read_to = newest[0][0].decode() if newest else "0-0"

    def skip(self, after: str, to: str) -> None:
        """Pass over these entries, unless others are still to be read before them."""
        if self.read_to == after:
            self.read_to = to

    async def read(self, wait: float) -> list[Message]:
        options = "COUNT", _BATCH, *(("BLOCK", int(wait * 1000)) if wait >= 0.001 else ())
        read = "XREAD", *options, "STREAMS", self._stream, self.read_to
        async with self._store.session() as redis:
            reply, early = await redis.express(read, self._ahead.command())
            found = messages(reply)
            # Only a reader that is far behind can have been overtaken by the trimming.
            if len(found) == _BATCH and (oldest := await redis.xrange(self._stream, count=1)):
                self.missed |= position(oldest[0][0].decode()) > position(self.read_to)
        self._ahead.keep(early)
        if found:
            self.read_to = found[-1].id
        return found
