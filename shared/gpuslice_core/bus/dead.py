"""Dead letters: entries whose handler kept failing."""

from datetime import UTC, datetime

import msgpack
from msgspec import Struct

from gpuslice_core.bus.store import Store
from gpuslice_core.bus.streams import DEAD, MAX_DEAD, Message, position


class Letter(Struct):
    time: datetime
    stream: str
    key: str
    error: str


async def bury(store: Store, stream: str, key: str, error: Exception) -> None:
    entry = {"kind": stream, "key": key, "body": msgpack.packb({"error": f"{error!r:.500}"})}
    async with store.session() as redis:
        await redis.xadd(DEAD, entry, maxlen=MAX_DEAD, approximate=False)


async def letters(store: Store) -> list[Letter]:
    async with store.session() as redis:
        messages = [Message.of(*entry) for entry in await redis.xrange(DEAD)]
    return [
        Letter(
            datetime.fromtimestamp(position(message.id)[0] // 1000, UTC),
            message.kind,
            message.key,
            str(message.body.get("error", "")),
        )
        for message in messages
    ]
