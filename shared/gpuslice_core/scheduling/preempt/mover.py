"""Moves: preemptions in which room is kept for each victim's replacement."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from gpuslice_core.model import names
from gpuslice_core.model.booking import Booking, Placed
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.eviction import Order, Victim
from gpuslice_core.model.mobility import MOVE_PREFIX, Destination
from gpuslice_core.model.node import CORDON
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.plan import Nominated, Plan
from gpuslice_core.scheduling.filter import closed_nodes, kept_room
from gpuslice_core.scheduling.filter.team_limit import limit_for
from gpuslice_core.scheduling.preempt import relocation
from gpuslice_core.scheduling.preempt.nominees import Kept
from gpuslice_core.scheduling.preempt.refusals import Refusals
from gpuslice_core.scheduling.preempt.search import Preemption, VictimSearch
from gpuslice_core.scheduling.queue.queue import Queue
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.state.draft import Draft
from gpuslice_core.scheduling.state.node_info import ASKED_TO_MOVE
from gpuslice_core.scheduling.state.snapshot import Snapshot

REPLACEMENT_SECONDS = 60  # For which room is kept once the moved pod has gone.
_LONGEST_SECONDS = 600  # And at all, should it never stop.
_REQUEST_SECONDS = 30  # For a binder to evict a pod that was asked to move.
_LONGEST_PAUSE = 120  # Seconds between two searches for one unit.
_HOUR = 3600
_AT_ONCE = 8  # No request is followed while so many moves are under way.
_PODS_PER_SECOND = 2000  # Looked at to find the candidates. A large cluster reuses them for longer.


class MoveLimits(NamedTuple):
    per_hour: int = 60
    after: float = 600  # Seconds for which a pod must have run.


USUAL_MOVES = MoveLimits()


class Mover:
    def __init__(
        self,
        snapshot: Snapshot,
        queue: Queue,
        standings: Standings,
        search: VictimSearch,
        limits: MoveLimits,
    ) -> None:
        self._snapshot, self._queue, self._standings = snapshot, queue, standings
        self._search, self._limits = search, limits
        self._made: dict[str, float] = {}  # When, by key, within the last hour.
        self._candidates: set[str] = set()
        self._candidates_until = -math.inf
        self._not_before = WeakKeyDictionary[Waiting, float]()
        self._gone_at: dict[str, float] = {}  # By key, and by our clock.
        self._tried_at: dict[Destination, float] = {}  # Infinite once a request has been followed.

    @property
    def is_in_use(self) -> bool:
        return bool(self._limits.per_hour and relocation.movable_marks(self._snapshot))

    def could_help(self, waiting: Waiting) -> bool:
        """A first look. A move makes no room: it only gathers what there is."""
        requests, snapshot = waiting.pod.needs.requests, self._snapshot
        if not (requests and self.is_in_use and self._search.may_preempt(waiting)):
            return False
        if kept_room.moved_to(snapshot, waiting) or self._would_refill_cards(waiting):
            return False
        memory, compute = snapshot.free.memory.clip(0).sum(), snapshot.free.compute.clip(0).sum()
        return all(
            r.cards * r.least_mib <= memory and r.cards * r.percent <= compute for r in requests
        )

    def find(
        self,
        waiting: Waiting,
        refusals: Refusals,
        among: Collection[str] | None,
        now: float,
        at_once: bool,
    ) -> Preemption | None:
        """Most searches fail, so unless it is wanted `at_once`, one pauses after a failure."""
        self._made = {key: at for key, at in self._made.items() if at > now - _HOUR}
        allowed = self._limits.per_hour - len(self._made)
        is_due = allowed > 0 and (at_once or now >= self._not_before.get(waiting, now))
        if not (is_due and self.could_help(waiting) and (movable := self._movable(now))):
            return None
        for option in self._search.options(waiting, refusals, among, movable):
            if not option.victims:  # Room is on its way.
                return None
            if len(option.victims) <= allowed and (found := self._with_destinations(option, now)):
                return found
        self._not_before[waiting] = now + min((now - waiting.pod.created) / 10, _LONGEST_PAUSE)
        return None

    def note(self, made: Preemption, now: float) -> None:
        self._made |= {each.uid: now for each in made.destinations}

    def review(self, now: float, may_evict: bool) -> Iterator[Plan]:
        """Each must be applied before the next is asked for."""
        self._gone_at = {k: at for k, at in self._gone_at.items() if k in self._snapshot.moves}
        for key, node in list(self._snapshot.moves.items()):
            if self._is_in_vain(key, node, now):
                if (booking := self._moved_pod(key, node)) and not booking.terminating:
                    self._made.pop(key, None)  # A move that did not happen does not count.
                yield Plan(nominations=[Nominated(key, node, None)])
        if may_evict and self._limits.per_hour:
            yield from self._on_request(now)

    def due(self) -> float:
        """When to look again at the room that is kept: at once, unless all those pods have gone."""
        if self._snapshot.moves.keys() - self._gone_at.keys():
            return -math.inf
        return min(self._gone_at.values(), default=math.inf) + REPLACEMENT_SECONDS

    def _movable(self, now: float) -> set[str]:
        """The UIDs of the pods that are old enough, and for which some card might have room."""
        snapshot = self._snapshot
        if now < self._candidates_until:
            return self._candidates
        pods = list(relocation.movable_pods(snapshot))
        old_enough = (pod for pod in pods if now - pod.booking.started >= self._limits.after)
        self._candidates = {pod.uid for pod in relocation.with_room_elsewhere(snapshot, old_enough)}
        self._candidates_until = now + len(pods) // _PODS_PER_SECOND
        return self._candidates

    def _with_destinations(self, option: Preemption, now: float) -> Preemption | None:
        draft, nodes = Draft(self._snapshot), self._snapshot.nodes
        pods = {
            v: Placed(v.pod.uid, v.node, nodes[v.node].bookings[v.pod.uid]) for v in option.victims
        }
        for pod in pods.values():
            relocation.take_out(draft, pod)
        for uid, node, nomination in option.places:
            draft.book(node, uid, nomination.booking)
        victims, destinations = [], []
        for victim in sorted(pods, key=lambda victim: -relocation.size(pods[victim])):
            if not (kept := self._keep_room(draft, pods[victim], now)):
                return None
            victims.append(replace(victim, why=_why(kept), idle=False, moves_to=kept.node))
            destinations.append(kept)
        return Preemption(option.places, tuple(victims), destinations)

    def _keep_room(
        self, draft: Draft, pod: Placed, now: float, to: Destination | None = None
    ) -> Kept | None:
        if self._would_lose_its_turn(pod.booking.namespace):
            return None
        # A guarantee is of certain models. An idle pod may have one again once it is replaced.
        held = self._snapshot.teams.holding(pod.node, pod.uid)
        same_models = bool(held and (held.is_idle or self._standings.is_guaranteed(pod.uid, held)))
        if not (found := relocation.relocate(draft, pod, now, same_models, to)):
            return None
        until = math.ceil(now + _LONGEST_SECONDS)
        kept = Nomination(State.MOVING, found.booking, until=until, origin=pod.node)
        return Kept(found.uid, found.node, kept)

    def _would_lose_its_turn(self, namespace: str) -> bool:
        """Room is kept for a replacement, but not its part of a limit that a teammate waits for."""
        teams = self._snapshot.teams
        if not (teams.configured and (budget := teams.of(namespace).budget).limit):
            return False
        limits = (
            limit_for(self._snapshot, g.first) for g in self._queue.groups_in(budget.namespaces)
        )
        return any(limit and limit.closed for limit in limits)

    def _would_refill_cards(self, waiting: Waiting) -> bool:
        """A share would take up the gaps that moves for a whole-card pod ahead of it need."""
        snapshot = self._snapshot
        if any(request.whole for request in waiting.pod.needs.requests):
            return False
        kept = (snapshot.nodes[node].nominations[uid] for uid, node in snapshot.nominees.items())
        return any(e.rank < waiting.rank and any(r.whole for r in e.booking.requests) for e in kept)

    def _on_request(self, now: float) -> Iterator[Plan]:
        """Each request is followed once. One that does not fit yet may after another move."""
        snapshot, requests = self._snapshot, {}
        for pod in relocation.movable_pods(snapshot, ASKED_TO_MOVE):
            if (to := pod.booking.mobility and pod.booking.mobility.asked) and now < to.until:
                requests[to] = pod
        self._tried_at = {to: at for to, at in self._tried_at.items() if now < to.until}
        for to in sorted(requests, key=lambda to: self._tried_at.get(to, 0))[:_AT_ONCE]:
            if len(snapshot.moves) >= _AT_ONCE or self._tried_at.get(to) == math.inf:
                return
            relocation.take_out(draft := Draft(snapshot), pod := requests[to])
            kept = self._keep_room(draft, pod, now, to)
            self._tried_at[to] = math.inf if kept else now
            if kept:
                team = snapshot.teams.name_of(pod.booking.namespace)
                victim = Victim(pod.ref, pod.node, team, _why(kept), moves_to=kept.node)
                order = Order(replace(pod.ref, uid=kept.uid), (victim,))
                yield Plan(nominations=[Nominated(*kept)], order=order, dependent=True)

    def _is_in_vain(self, key: str, node: str, now: float) -> bool:
        snapshot, uid = self._snapshot, key.removeprefix(MOVE_PREFIX)
        kept = (info := snapshot.nodes[node]).nominations[key]
        is_closed = closed_nodes.reason(info) or CORDON in info.node.taints
        if now >= kept.until or is_closed or kept.booking.cards.keys() - info.free.cards.keys():
            return True
        if not (booking := self._moved_pod(key, node)):
            return now >= self._gone_at.setdefault(key, now) + REPLACEMENT_SECONDS
        wanting = snapshot.nodes[kept.origin].nominations.values()
        if booking.terminating or any(uid in each.victims for each in wanting):
            return False
        is_asked = booking.mobility and booking.mobility.asked
        is_due = is_asked and now < kept.booking.started + _REQUEST_SECONDS
        return not (is_due and relocation.may_move(snapshot, booking))

    def _moved_pod(self, key: str, node: str) -> Booking | None:
        origin = self._snapshot.nodes.get(self._snapshot.nodes[node].nominations[key].origin)
        return origin.bookings.get(key.removeprefix(MOVE_PREFIX)) if origin else None


def _why(kept: Kept) -> str:
    return f"It is marked {names.MOVABLE}, and room is kept for its replacement on {kept.node}."
