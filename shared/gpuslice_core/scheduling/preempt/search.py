"""Finding the preemption that does the least harm. It changes nothing, so `why` asks here too."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace as changed
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from gpuslice_core.model.assignment import Assignment
from gpuslice_core.model.booking import booking_for
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.eviction import Victim
from gpuslice_core.model.mobility import MOVE_PREFIX
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.plan import Nominated
from gpuslice_core.scheduling.filter.fit import Fitter, might_fit
from gpuslice_core.scheduling.filter.team_limit import limit_for
from gpuslice_core.scheduling.preempt.cover import Harm
from gpuslice_core.scheduling.preempt.doomed import Doomed
from gpuslice_core.scheduling.preempt.draining import Prospects, fitter_for, large_enough
from gpuslice_core.scheduling.preempt.entitlement import (
    Entitlement,
    MoveEntitlement,
    Tenant,
    uids_of,
)
from gpuslice_core.scheduling.preempt.gang_victims import clear_for, still_fits
from gpuslice_core.scheduling.preempt.nominees import Kept, Nominee
from gpuslice_core.scheduling.preempt.refusals import Refusals
from gpuslice_core.scheduling.preempt.shortlist import Shortlist
from gpuslice_core.scheduling.preempt.tenants import Tenants
from gpuslice_core.scheduling.preempt.victims import NodeSearch
from gpuslice_core.scheduling.queue.gang_room import past_limit
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.queue.queue import Queue
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.state.node_info import NodeInfo, leaving
from gpuslice_core.scheduling.state.pools import is_within_guarantee, only_on
from gpuslice_core.scheduling.state.snapshot import Snapshot

_NODES_TRIED = 64
_NODES_COMPARED = 4


class Preemption(NamedTuple):
    places: list[Kept]
    victims: tuple[Victim, ...]  # There are none if pods that are leaving make room enough.
    destinations: Sequence[Kept] = ()  # For the replacements, if the victims are moved.

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(each.node for each in self.places))

    def nominations(self, now: float) -> list[Nominated]:
        places = (
            Kept(uid, node, replace(each, by_moves=bool(self.destinations)))
            for uid, node, each in self.places
        )
        kept = *places, *self.destinations
        return [Nominated(uid, node, each.dated(now)) for uid, node, each in kept]


class VictimSearch:
    """For a gang, each `waiting` is its lead."""

    def __init__(self, snapshot: Snapshot, queue: Queue, standings: Standings) -> None:
        self._snapshot, self._queue, self._standings = snapshot, queue, standings
        self._tenants, self._doomed = Tenants(snapshot, standings), Doomed(snapshot)

    def may_preempt(self, waiting: Waiting) -> bool:
        teams, namespace = self._snapshot.teams, waiting.pod.needs.namespace
        is_unreadable = teams.configured and teams.of(namespace).budget.problems
        return waiting.pod.preempts and not is_unreadable

    def could_help(self, waiting: Waiting) -> bool:
        """A first look, which rules out every pod of a cluster without priorities and budgets."""
        rank, priorities = self._standings.rank(waiting), self._snapshot.priorities
        outranks = not rank.borrowed or (priorities and min(priorities) < waiting.pod.priority)
        return bool(outranks) and self.may_preempt(waiting)

    def find(
        self,
        waiting: Waiting,
        refusals: Refusals | None = None,
        among: Collection[str] | None = None,
    ) -> Preemption | None:
        """`among` are the nodes on which a single pod may evict, if not all."""
        return (
            next(self.options(waiting, refusals, among), None) if self.could_help(waiting) else None
        )

    def options(
        self,
        waiting: Waiting,
        refusals: Refusals | None,
        among: Collection[str] | None,
        movable: Collection[str] | None = None,
    ) -> Iterator[Preemption]:
        """The least harmful first. With `movable`, the victims are among these UIDs."""
        if gang := self._queue.gang_of(waiting.uid):
            yield from filter(None, [self._find_for_gang(gang, refusals, movable)])
            return
        options = []
        for supposed in self._guises(waiting):
            fitter = fitter_for(self._snapshot, supposed)
            entitlement = self._entitlement(supposed, refusals, movable=movable)
            found = self._options(fitter, entitlement, among)
            options += [(*each, entitlement) for each in islice(found, _NODES_COMPARED)]
        for search, victims, entitlement in sorted(options, key=lambda each: Harm.of(each[1])):
            needed = search.needed(victims) if len(victims) > 1 else victims
            cards, info = search.cards_without(needed) or {}, search.info
            here = [uid for uid in uids_of(needed) if uid in info.bookings]
            nomination = self.nomination(waiting, info, cards, here)
            # With several containers, its charge may have come out larger than was supposed.
            if nomination.guaranteed or entitlement.waiting.rank.borrowed:
                place = Kept(waiting.uid, info.name, nomination)
                yield Preemption([place], entitlement.victims(needed))

    def prospects(self, waiting: Waiting, refusals: Refusals) -> Prospects:
        gang = self._queue.gang_of(waiting.uid)
        entitlement = self._entitlement(gang.guise(waiting) if gang else waiting, refusals)
        return Shortlist(self._snapshot, self._standings, self._tenants, entitlement).prospects()

    def resumed(self, waiting: Waiting) -> Preemption | None:
        """The places that it had before a loss of Redis, if its victims are still stopping."""
        gang, holders = self._queue.gang_of(waiting.uid), self._snapshot.holders
        uids = gang.uids if gang else [waiting.uid]
        found = (
            self.find(waiting, among=())
            if any(holders(("preempted for", u)) for u in uids)
            else None
        )
        return found if found and not found.victims else None

    def nomination(
        self, waiting: Waiting, info: NodeInfo, cards: Assignment, victims: Iterable[str]
    ) -> Nomination:
        booking = booking_for(waiting.pod, cards)
        guaranteed = is_within_guarantee(waiting, info.node, booking.cards)
        return Nomination(State.PREEMPTING, booking, waiting.arrival, 0, tuple(victims), guaranteed)

    def still_holds(self, waiting: Waiting, nominee: Nominee) -> bool:
        """Whether the places would still do, and each victim yet to go still must and may."""
        if gang := self._queue.gang_of(waiting.uid):
            return self._still_holds_for_gang(gang, nominee)
        ((_, node, nomination),) = nominee.places
        info = self._snapshot.nodes[node]
        if (
            is_within_guarantee(waiting, info.node, nomination.booking.cards)
            != nomination.guaranteed
        ):
            return False
        supposed = waiting if nomination.guaranteed else changed(waiting, headroom={})
        entitlement = self._entitlement(supposed, movable=self._being_moved(nomination))
        # A nomination that can lapse has kube-scheduler's victims, and they are not ours to judge.
        pending = [] if nomination.until else _yet_to_go(info, nomination)
        search = NodeSearch(fitter_for(self._snapshot, supposed), entitlement, info, pending)
        victims = entitlement.tenants(info, pending)
        return (
            search.cards_without(victims) is not None
            and all(map(entitlement.may_evict, victims))
            and search.needed(victims) == victims
        )

    def _being_moved(self, nomination: Nomination) -> list[str] | None:
        """A victim may go only while room is kept for its replacement."""
        keys = self._snapshot.moves
        return [key.removeprefix(MOVE_PREFIX) for key in keys] if nomination.by_moves else None

    def _find_for_gang(
        self, gang: Muster, refusals: Refusals | None, movable: Collection[str] | None
    ) -> Preemption | None:
        snapshot, lead = self._snapshot, gang.lead
        if gang.problem or past_limit(snapshot, gang) or not all(e.pod.preempts for e in gang):
            return None
        for supposed in (
            [gang] if lead.rank.borrowed else [gang.as_guaranteed(), gang.as_borrowed()]
        ):
            guise = supposed.guise(supposed.lead)
            entitlement = self._entitlement(guise, refusals, supposed, movable)
            shortlist = Shortlist(snapshot, self._standings, self._tenants, entitlement)
            if not (found := clear_for(snapshot, supposed, entitlement, shortlist)):
                continue
            guaranteed = self._standings.covers(lead, (each[1:] for each in found.placements))
            if guaranteed or supposed.lead.rank.borrowed:
                going, places = set(uids_of(found.victims)), []
                for member, node, booking in found.placements:
                    here = tuple(uid for uid in snapshot.nodes[node].bookings if uid in going)
                    nomination = Nomination(
                        State.PREEMPTING, booking, lead.arrival, 0, here, guaranteed, lead.uid
                    )
                    places.append(Kept(member.uid, node, nomination))
                return Preemption(places, entitlement.victims(found.victims))
        return None

    def _still_holds_for_gang(self, gang: Muster, nominee: Nominee) -> bool:
        snapshot, guaranteed = self._snapshot, nominee.nomination.guaranteed
        bookings = ((node, nomination.booking) for _, node, nomination in nominee.places)
        if self._standings.covers(gang.lead, bookings) != guaranteed:
            return False
        gang = gang if guaranteed else gang.as_borrowed()
        movable = self._being_moved(nominee.nomination)
        entitlement = self._entitlement(gang.guise(gang.lead), gang=gang, movable=movable)
        victims: dict[str, Tenant] = {}
        # The members on one node all list the same victims.
        for node, nomination in {each.node: each.nomination for each in nominee.places}.items():
            info = snapshot.nodes[node]
            victims |= {t.uid: t for t in entitlement.tenants(info, _yet_to_go(info, nomination))}
        is_allowed = all(map(entitlement.may_evict, victims.values()))
        return is_allowed and still_fits(snapshot, gang, entitlement.doomed)

    def _entitlement(
        self,
        waiting: Waiting,
        refusals: Refusals | None = None,
        gang: Muster | None = None,
        movable: Collection[str] | None = None,
    ) -> Entitlement:
        kind, doomed = Entitlement if movable is None else MoveEntitlement, self._doomed.read()
        return kind(self._snapshot, self._standings, waiting, refusals, gang, doomed, movable)

    def awaits_vacated_room(self, waiting: Waiting) -> bool:
        """Whether it fits in room that is being kept, for a moment, for a pod that may not come."""
        for name in self._snapshot.with_nominations:
            info = self._snapshot.nodes[name]
            vacated = [u for u, each in info.nominations.items() if each.state is State.VACATED]
            if vacated and might_fit(waiting, info, info.capacity):
                entry = info.entry(without=leaving(info))
                for uid in vacated:
                    del entry.nominations[uid]
                if not isinstance(fitter_for(self._snapshot, waiting).supposing(name, entry), str):
                    return True
        return False

    def _guises(self, waiting: Waiting) -> Iterator[Waiting]:
        """The pod as guaranteed on some models, and as borrowed on the others."""
        if not (waiting.pod.needs.requests and self._snapshot.teams.configured):
            yield waiting
            return
        limit = limit_for(self._snapshot, waiting)
        kinds = self._standings.reach(waiting).keys() - (limit.closed if limit else ())
        if guaranteed := kinds & waiting.headroom.keys():
            yield only_on(waiting, guaranteed)
        if kinds - guaranteed or (kinds and len(waiting.pod.needs.requests) > 1):
            yield only_on(changed(waiting, headroom={}), kinds)

    def _options(
        self, fitter: Fitter, entitlement: Entitlement, among: Collection[str] | None
    ) -> Iterator[tuple[NodeSearch, list[Tenant]]]:
        if not (large := large_enough(self._snapshot, fitter)).any():
            return
        infos = map(self._snapshot.nodes.__getitem__, entitlement.doomed)
        for info in islice((each for each in infos if large[each.at]), _NODES_TRIED):
            if (search := NodeSearch(fitter, entitlement, info)).cards_without([]) is not None:
                yield search, []
                return
        shortlist = Shortlist(self._snapshot, self._standings, self._tenants, entitlement)
        for info in islice(shortlist.nodes(fitter), _NODES_TRIED):
            search = NodeSearch(fitter, entitlement, info)
            victims = search.victims()
            if victims == []:
                yield search, victims
                return
            if victims and (among is None or info.name in among):
                yield search, victims


def _yet_to_go(info: NodeInfo, nomination: Nomination) -> list[str]:
    here = info.bookings
    return [uid for uid in nomination.victims if uid in here and not here[uid].terminating]
