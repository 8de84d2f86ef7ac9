"""Listing and watching."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import msgspec

from gpuslice_core.kube import errors
from gpuslice_core.kube.api import Api, decode
from gpuslice_core.kube.retry import retrying
from gpuslice_core.model.catalog import SOURCES
from gpuslice_core.model.objects import EventObject, NodeObject, Object, PodObject

T = TypeVar("T", bound=Object)

_PAGE = 500
_PAGE_TIMEOUT = 60
# A connection that died silently looks like a quiet cluster until the watch is due to end.
WATCH_SECONDS = 20
# For a history that was replaced by a longer one, which no version gives away.
_RELIST_SECONDS = 600
# While events pour in, a pause lets the next batch grow, and each batch has a fixed cost.
_FEW_EVENTS = 4  # An eviction causes up to this many, and its preemptor must not wait.
_PAUSE_PER_EVENT, _LONGEST_PAUSE = 0.005, 0.06


@dataclass(frozen=True)
class Kind(Generic[T]):
    path: str
    type: type[T]


PODS = Kind("/api/v1/pods", PodObject)
NODES = Kind("/api/v1/nodes", NodeObject)
EVENTS = Kind("/api/v1/events", EventObject)
CATALOG = {table: Kind(source.path, source.kind) for table, source in SOURCES.items()}
NAMESPACES = CATALOG["namespaces"]


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "more": "continue"}):
    version: str = ""
    more: str = ""


class _List(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Page(msgspec.Struct, Generic[T]):
    version: str
    items: list[T]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


async def pages(api: Api, kind: Kind[T], **selectors: str) -> AsyncIterator[Page[T]]:
    """One consistent list. Naming no resourceVersion is what rules out a stale cache."""
    query: dict[str, str | int] = {"limit": _PAGE, **{k: v for k, v in selectors.items() if v}}
    while True:
        body: bytes = await retrying()(
            api.send, "GET", kind.path, query=query, timeout=_PAGE_TIMEOUT
        )
        raw = decode(body, _List)
        yield Page(raw.metadata.version, [decode(item, kind.type) for item in raw.items or ()])
        if not raw.metadata.more:
            return
        query["continue"] = raw.metadata.more


async def each(api: Api, kind: Kind[T], **selectors: str) -> AsyncIterator[T]:
    async for page in pages(api, kind, **selectors):
        for item in page.items:
            yield item


class Sink(Protocol[T]):
    async def apply(self, changes: list[tuple[T, bool]], listed: bool = False) -> None:
        """Objects in the order in which they were seen, each with whether it is now gone.

        Those that are `listed` come from a consistent list, and so are as new as any before.
        """

    async def keep_only(self, listed: set[str]) -> None:
        """A list has ended. These are the keys of all that exists."""

    def key(self, item: T) -> str: ...


class Reflector(Generic[T]):
    """Keeps a sink in step with one kind of object."""

    def __init__(
        self,
        api: Api,
        kind: Kind[T],
        sink: Sink[T],
        watch_seconds: int = WATCH_SECONDS,
        **selectors: str,
    ) -> None:
        self._watch_seconds = watch_seconds
        self._api, self._kind, self._sink, self._selectors = api, kind, sink, selectors
        self._version = ""
        self._listed_at = 0.0
        self._cut_short = False  # The last watch ended before its time.
        self.on_news: Callable[[], None] = lambda: None  # The sink is as current as can be known.

    async def relist(self) -> None:
        await retrying(errors.Expired)(self._list)

    async def follow(self) -> None:
        """Watch from the last list, listing again when needed, until an outage."""
        while True:
            if not self._version or time.monotonic() - self._listed_at > _RELIST_SECONDS:
                await self.relist()
            started = time.monotonic()
            try:
                await retrying()(self._watch)
            except errors.Expired:
                self._version = ""
            except (errors.Denied, errors.Refused):
                self._cut_short = False  # The server is there, and must not be asked twice a try.
                raise
            # A server that ends each watch at once must not be asked in a tight loop.
            await asyncio.sleep(max(0, started + 0.5 - time.monotonic()))

    async def _list(self) -> None:
        listed: set[str] = set()
        async for page in pages(self._api, self._kind, **self._selectors):
            listed.update(map(self._sink.key, page.items))
            await self._sink.apply([(item, False) for item in page.items], listed=True)
        await self._sink.keep_only(listed)
        self._version, self._listed_at = page.version, time.monotonic()
        self._cut_short = False
        self.on_news()

    async def _require_same_history(self) -> None:
        """After a restore the server may be behind our version, and a watch would stay silent."""
        now = (await self._api.get(self._kind.path, _List, limit=1)).metadata.version
        if (len(now), now) < (len(self._version), self._version):
            raise errors.Expired(f"The API server is at version {now}, behind {self._version}.")

    async def _watch(self) -> None:
        if self._cut_short:
            await self._require_same_history()
        self._cut_short, due = True, time.monotonic() + self._watch_seconds - 1
        query: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": self._watch_seconds,
            **self._selectors,
        }
        async with aclosing(self._lines(query)) as batches:
            async for lines in batches:
                changes, version = [], self._version
                for event in (decode(line, _Event) for line in lines):
                    if event.type == "ERROR":
                        raise errors.from_status(decode(event.object, errors.Status))
                    if event.type == "BOOKMARK":  # A version, in an otherwise invalid object.
                        version = decode(event.object, Object).metadata.resource_version
                        continue
                    item = decode(event.object, self._kind.type)
                    version = item.metadata.resource_version
                    changes.append((item, event.type == "DELETED"))
                await self._sink.apply(changes)
                self._version = version
                self.on_news()
                if (surplus := len(lines) - _FEW_EVENTS) > 0:
                    await asyncio.sleep(min(surplus * _PAUSE_PER_EVENT, _LONGEST_PAUSE))
        self._cut_short = time.monotonic() < due
        self.on_news()  # The server ended it in good order, so there was nothing more to tell.

    async def _lines(self, query: dict[str, str | int]) -> AsyncGenerator[list[bytes], None]:
        """All complete lines that have arrived, however long they are."""
        timeout = self._watch_seconds + 5
        async with self._api.open("GET", self._kind.path, None, query, timeout) as reply:
            await self._sink.apply([])  # Shows that the watch works, however quiet the cluster.
            partial: list[bytes] = []
            async for chunk in reply.content.iter_any():
                complete, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    yield b"".join([*partial, complete]).split(b"\n")
                    partial = []
                partial.append(rest)
