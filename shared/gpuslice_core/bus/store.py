"""The connection to Redis, and its failures in words."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.backoff import NoBackoff

from gpuslice_core.errors import InputError, Outage

# Longer than any BLOCK that we send. Past it, a silent Redis counts as lost.
_TIMEOUT = 3.0
_SENTINEL_SECONDS = 0.25
ACL = "~gpuslice:* +@all -@dangerous +info"


class StoreDown(Outage):
    """The command may or may not have run."""


class Refusal(Outage):
    """Redis answered with an error. `code` is its first word."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class RedisSettings:
    url: str = field(repr=False)
    password: str | None = field(default=None, repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()  # With these, the URL's host names the primary.


class Store:
    def __init__(self, settings: RedisSettings) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(settings.url))
        except ValueError:
            # The library's message can quote the URL, and so the password.
            raise InputError(
                "--redis-url must look like redis://HOST:PORT/DB, rediss://HOST:PORT/DB (TLS) or "
                "unix:///PATH. Pass a password with special characters as GPUSLICE_REDIS_PASSWORD."
            ) from None
        options["protocol"] = 2  # The shape of stream replies depends on it.
        self.address = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        common: dict[str, Any] = {
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
            # A retry would repeat a write whose reply was lost. Callers know what to do instead.
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2**16,  # A full pool raises. The callers bound their concurrency.
        }
        if settings.password:
            common["password"] = settings.password
        self._following: asyncio.Task[None] | None = None
        try:
            if settings.sentinels:
                self.address = f"the primary {options.get('host')!r} of the given Sentinels"
                self._redis = _behind_sentinels(settings.sentinels, common | options)
            else:
                self._redis = Redis(connection_pool=ConnectionPool(**common | options))
                self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, exceptions.RedisError) as error:
            raise InputError(f"--redis-url has an option that cannot be used: {error}") from None

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Any]:
        """The client. Whatever goes wrong with it inside the block comes out as an `Outage`."""
        task = asyncio.current_task()
        assert task
        cancellations, pool = task.cancelling(), self._redis.connection_pool
        if isinstance(pool, SentinelConnectionPool) and not self._following:
            self._following = asyncio.create_task(_follow_primary(pool))
        try:
            try:
                yield self._redis
            finally:
                # redis-py sends with asyncio.wait_for, which before Python 3.12 can swallow one.
                if task.cancelling() > cancellations:
                    raise asyncio.CancelledError
        except exceptions.AuthenticationError:
            raise StoreDown(
                f"Redis at {self.address} wants another password. Set GPUSLICE_REDIS_PASSWORD."
            ) from None
        except exceptions.ReadOnlyError:
            # A failover may have moved the name that we connected to.
            await pool.disconnect(inuse_connections=False)
            raise StoreDown(
                f"Redis at {self.address} is a replica. Point --redis-url at the primary."
            ) from None
        except exceptions.NoPermissionError as error:
            raise StoreDown(
                f"Redis at {self.address} answered: {error}. The user's ACL needs: {ACL}"
            ) from None
        except exceptions.OutOfMemoryError:
            raise StoreDown(f"Redis at {self.address} is full. Raise its maxmemory.") from None
        except exceptions.ResponseError as error:
            code, _, rest = str(error).partition(" ")
            if code == "LEDGER":  # From our scripts. Redis appends the script's line after the tab.
                raise Refusal(code, rest.partition("\t")[0]) from None
            raise Refusal(code, f"Redis at {self.address} answered: {error}") from None
        except (exceptions.RedisError, OSError) as error:
            await pool.disconnect(inuse_connections=False)
            raise StoreDown(
                f"Cannot reach Redis at {self.address} ({str(error) or 'no answer'}). "
                "Check that it runs, and --redis-url."
            ) from None

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
        await self._redis.aclose(close_connection_pool=True)


async def _follow_primary(pool: SentinelConnectionPool) -> None:
    """Leave a primary as soon as the Sentinels name another.

    One that they depose while it lives goes on taking writes for about ten seconds. redis-py asks
    only when it connects, so some services would stay with it while others moved.
    """
    task = asyncio.current_task()
    while task and not task.cancelling():
        await asyncio.sleep(_SENTINEL_SECONDS)
        with suppress(exceptions.RedisError, OSError):  # Without Sentinels, nothing is deposed.
            await pool.get_master_address()  # type: ignore[no-untyped-call]


def _behind_sentinels(sentinels: tuple[tuple[str, int], ...], options: dict[str, Any]) -> Redis:
    name = options.pop("host", "")
    options.pop("port", None)
    if options.pop("connection_class", None):
        options["ssl"] = True
    # Sentinels are reached as the primary is: same TLS, same password, but no database.
    own = {key: value for key, value in options.items() if key != "db"}
    own |= {"socket_timeout": 1, "socket_connect_timeout": 1}
    primary: Redis = Sentinel(sentinels, sentinel_kwargs=own).master_for(name, **options)
    return primary
