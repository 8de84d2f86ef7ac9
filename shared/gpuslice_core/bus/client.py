"""redis-py's client, with a shorter way for the commands that a pod waits for.

A command usually passes through a pool, a lock, a retry loop, telemetry and a task of its own. In
a process that has just woken, that takes as long again as the exchange itself.
"""

import asyncio
from contextlib import suppress
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import Connection, Redis
from redis.asyncio.sentinel import SentinelConnectionPool

Command = tuple[str | bytes | int, ...]

_pack: Any = pack_command  # Its annotation allows only tuples of one.


class Client(Redis):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._idle: list[Connection] = []

    async def express(self, command: Command, rider: Command | None = None) -> tuple[Any, Any]:
        """The raw replies to both. Redis runs the rider once the command has ended.

        So a rider looks something up the moment that a blocking read returns, and both replies
        travel together. It is only a head start: if Redis refuses it, its reply is None.
        """
        connection, commands = await self._connection(), (command, rider) if rider else (command,)
        replies: list[Any] = [None, None]
        refusal = None
        # On any failure but a refusal, and when it is cancelled, a connection closes itself.
        async with asyncio.timeout(self.connection_pool.connection_kwargs["socket_timeout"]):
            await connection.send_packed_command(b"".join(map(_pack, commands)))
            for i in range(len(commands)):
                try:
                    replies[i] = await connection.read_response()
                except exceptions.ResponseError as error:
                    if i == 0:
                        refusal = error
        self._idle.append(connection)
        if refusal:
            raise refusal
        return replies[0], replies[1]

    async def close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)
        await self.connection_pool.disconnect(inuse_connections=False)

    async def _connection(self) -> Connection:
        pool = self.connection_pool
        while self._idle:
            connection = self._idle.pop()
            deposed = isinstance(pool, SentinelConnectionPool) and not pool.owns_connection(
                connection
            )
            with suppress(exceptions.ConnectionError):  # Redis may have closed it meanwhile.
                if not deposed and not await connection.can_read():
                    return connection
            await connection.disconnect(nowait=True)
        fresh: Connection = pool.make_connection()  # type: ignore[no-untyped-call]
        await fresh.connect()  # type: ignore[no-untyped-call]
        fresh.socket_timeout = None  # It would cost a task for each write.
        return fresh
