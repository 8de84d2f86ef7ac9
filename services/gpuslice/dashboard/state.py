"""Follows the cluster, and answers the page's polls from a snapshot of it."""

import asyncio
import itertools
import time
from collections.abc import Collection

import msgspec

from gpuslice.dashboard import evictions, stalls
from gpuslice.dashboard.advice import Adviser
from gpuslice.dashboard.evictions import Eviction, read_eviction
from gpuslice.dashboard.paging import Query
from gpuslice.dashboard.snapshot import PageSnapshot
from gpuslice.dashboard.units import Key
from gpuslice.dashboard.views import View, Views
from gpuslice.survey import status, tables
from gpuslice.survey.cache import Cache
from gpuslice.survey.queue import QueueView
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Denied
from gpuslice_core.kube.informer import Informer
from gpuslice_core.model.budget import Namespace, read_namespace
from gpuslice_core.model.catalog import key_of
from gpuslice_core.model.objects import EventObject, Object, PodObject
from gpuslice_core.model.pod import is_ours
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task, probe

_SHARE_OF_TIME = 0.2  # That new snapshots may take, however many people are looking.
_FRESH_SECONDS = 2  # Longer than the time between two polls.
_RETRY_SECONDS = 10
_MOST_VIEWS = 64  # That are remembered for one snapshot.


class State:
    _api: Api  # Known once the followers are made.

    def __init__(self) -> None:
        self.cache = Cache()
        changed = self.cache.changed.set
        self._evictions = Informer[EventObject, Eviction](_uid, read_eviction, changed)
        self._namespaces = Informer[Object, Namespace](key_of, read_namespace, changed)
        # Whole objects, for `why` and for their nominations.
        self._unbound = Informer[PodObject, PodObject](_path, _if_ours, changed)
        self._adviser = Adviser(self.cache)
        self._overlooked = stalls.Overlooked()
        self._snapshot: PageSnapshot | None = None
        self._views: dict[frozenset[tuple[str, str]], View] = {}
        self._colours: dict[str, int] = {}
        self._drawing = asyncio.Lock()
        self._due = self._renewed = 0.0
        self._stale_since = 0
        self._failure = ""  # Why the last snapshot could not be taken.
        self._denial = ""  # Why namespaces cannot be listed.

    def followers(self, api: Api) -> dict[str, Task]:
        self._api = api
        return self.cache.followers(api) | {
            "events": self._evictions.follower(
                api, listing.EVENTS, fieldSelector=evictions.SELECTOR
            ),
            "unbound": self._unbound.follower(api, listing.PODS, fieldSelector="spec.nodeName="),
            "namespaces": self._follow_namespaces,
            "staleness": probe(self._note_staleness, 1),
        }

    async def answer(self, query: Query, is_poll: bool) -> bytes:
        """A click waits for no new snapshot, as long as polls keep the present one fresh."""
        async with self._drawing:
            if is_poll or time.monotonic() - self._renewed > _FRESH_SECONDS or not self._snapshot:
                await self._renew()
                self._renewed = time.monotonic()
            view = self._view(query, is_poll)
        advisee = self._unbound.items.get("/".join(view.get("advisee", ()))) if view else None
        advice = None
        if advisee and not self._problem:
            advice = await self._adviser.advise(self._api, advisee)
        notes = []
        if self._denial and not self._namespaces.listed:
            notes.append(f"Teams are not shown, and the queue's order may be wrong. {self._denial}")
        return msgspec.json.encode(
            {
                "view": view,
                "advice": advice,
                "colours": self._colours,
                "waiting": len(self._snapshot.waiting) if self._snapshot else 0,
                "unanswered": stalls.unanswered(self._unbound.items.values()),
                "overlooked": self._overlooked.backlog,
                "problem": self._problem,
                "staleSince": self._stale_since if self._problem else 0,
                "notes": notes,
            }
        )

    @property
    def _problem(self) -> str:
        followed = self.cache, self._evictions, self._unbound, self._namespaces
        return next((each.problem for each in followed if each.problem), self._failure)

    async def _note_staleness(self) -> None:
        self._stale_since = (self._stale_since or int(time.time())) if self._problem else 0

    async def _follow_namespaces(self, pulse: Pulse) -> None:
        """All but the teams can be shown without this right, so its lack is no outage."""
        follow = self._namespaces.follower(self._api, listing.NAMESPACES)
        while True:
            try:
                await follow(pulse)
            except Denied as denial:
                self._denial = str(denial)
                pulse.ok()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _renew(self) -> None:
        cache, started = self.cache, time.monotonic()
        listed = cache.listed and (self._namespaces.listed or bool(self._denial))
        if not (listed and cache.changed.is_set() and started >= self._due):
            return
        cache.changed.clear()
        try:
            self._snapshot, self._failure = await self._take_snapshot(), ""
        except (Outage, ApiError) as error:
            self._failure = str(error)
            cache.changed.set()
        else:
            self._views.clear()
            self._overlooked.note(self._snapshot.queue, self._snapshot.waiting, int(time.time()))
            self._give_colours([total.namespace for total in self._snapshot.survey.namespaces])
        self._due = started + (time.monotonic() - started) / _SHARE_OF_TIME

    async def _take_snapshot(self) -> PageSnapshot:
        tables.replace(self.cache.snapshot(), "namespaces", self._namespaces.items)
        queue = await QueueView.taken(self._api, self.cache)
        nominated: dict[Key, str] = {
            (pod.metadata.namespace, pod.metadata.name): node
            for pod in self._unbound.items.values()
            if (node := pod.status.nominated_node_name)
        }
        recent = sorted(self._evictions.items.values(), reverse=True)
        return PageSnapshot(status.survey(self.cache), queue, nominated, recent)

    def _view(self, query: Query, is_poll: bool) -> View | None:
        if not self._snapshot:
            return None
        if (key := frozenset(query.items())) not in self._views:
            if len(self._views) >= _MOST_VIEWS:
                self._views.clear()
            started = time.monotonic()
            self._views[key] = Views(self._snapshot, query).draw()
            if is_poll:  # Then it is part of what the new snapshot has cost.
                self._due += (time.monotonic() - started) / _SHARE_OF_TIME
        return self._views[key]

    def _give_colours(self, namespaces: Collection[str]) -> None:
        """A namespace keeps its colour's number while it has pods, and all viewers get the same."""
        kept = {name: self._colours[name] for name in namespaces if name in self._colours}
        free = itertools.filterfalse(set(kept.values()).__contains__, itertools.count())
        self._colours = kept | dict(zip(sorted({*namespaces} - kept.keys()), free, strict=False))


def _uid(found: Object) -> str:
    return found.metadata.uid


def _path(pod: PodObject) -> str:
    return str(pod.ref)


def _if_ours(pod: PodObject) -> PodObject | None:
    return pod if is_ours(pod) else None
