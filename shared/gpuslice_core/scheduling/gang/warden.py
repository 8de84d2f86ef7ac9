"""Evicting a gang that stays half bound: its members hold cards, and can do no work."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from gpuslice_core.model.eviction import Order, Victim
from gpuslice_core.model.nomination import State
from gpuslice_core.model.objects import PodRef
from gpuslice_core.model.plan import Plan
from gpuslice_core.scheduling.queue.queue import Queue
from gpuslice_core.scheduling.state.snapshot import Snapshot

GANG_TIMEOUT = 300
_AGAIN_SECONDS = 30  # After an order that was refused, or lost.


@dataclass(slots=True)
class _Watch:
    whole_as_of: Hashable = None  # Its version when it was last seen whole.
    whole_at: int = 0  # And the clock of `Gangs`.
    was_found_waiting: bool = False  # A member waited, and the gang had not been seen whole.
    broken_at: float = math.inf
    last_seen_broken: float = -math.inf
    is_broken: bool = False
    is_preempted: bool = False
    ordered_at: float = -math.inf
    next_try: float = 0  # Of a member whose Binding was refused.


class Warden:
    """Times are by our clock, so a new leader starts over. A `timeout` of 0 evicts nobody."""

    def __init__(self, snapshot: Snapshot, queue: Queue, timeout: float) -> None:
        self._snapshot, self._gangs, self._queue = snapshot, snapshot.gangs, queue
        self._timeout = timeout
        self._watches: dict[str, _Watch] = {}
        self._as_of = 0

    def review(self, now: float) -> Iterator[Plan]:
        self._as_of = self._gangs.clock
        self._watches = {key: self._watches.get(key) or _Watch() for key in self._gangs}
        for key, watch in self._watches.items():
            if watch.whole_as_of != self._gangs.version_of(key):
                self._look_at(key, watch, now)
            if self._due(watch) <= now:
                watch.ordered_at = now
                yield Plan(order=self._order(key, watch), dependent=True)

    def awaits_replacement(self, key: str) -> bool:
        watch = self._watches.get(key)
        return bool(watch and watch.is_broken and self._timeout and watch.ordered_at < 0)

    def due(self) -> float:
        if self._as_of != self._gangs.clock:
            return -math.inf
        return min(map(self._due, self._watches.values()), default=math.inf)

    def _due(self, watch: _Watch) -> float:
        if not (watch.is_broken and self._timeout):
            return math.inf
        deadline = watch.broken_at + (0 if watch.is_preempted else self._timeout)
        return max(deadline, watch.ordered_at + _AGAIN_SECONDS)

    def _look_at(self, key: str, watch: _Watch, now: float) -> None:
        gangs, waiting = self._gangs, self._queue.members(key)
        member = next((each.booking.gang for each in gangs.running(key)), None)
        if not (member and gangs.has_started(key)):
            self._watches[key], watch.is_broken = _Watch(), False
            return
        if not gangs.missing(member, (each.pod.owner for each in waiting)):
            watch.whole_as_of, watch.whole_at = gangs.version_of(key), gangs.clock
            watch.is_broken = watch.is_preempted = watch.was_found_waiting = False
            watch.ordered_at = -math.inf
            return
        watch.is_preempted |= self._has_lost_one_to_preemption(key)
        watch.was_found_waiting |= bool(waiting) and not watch.whole_as_of
        # Being short is no evidence of a loss: the absent members may have succeeded, unseen.
        has_lost_one = watch.is_preempted or gangs.has_lost_one(key, since=watch.whole_at)
        if not (has_lost_one or watch.was_found_waiting):
            watch.is_broken = False
            return
        # A member whose Binding is refused is reserved again and again, and that mends nothing.
        next_try = max((each.not_before for each in waiting), default=0)
        goes_on = watch.is_broken or (next_try and now - watch.last_seen_broken < self._timeout)
        if next_try > watch.next_try:  # It was reserved meanwhile, which withdraws an order.
            watch.next_try, watch.ordered_at = next_try, -math.inf
        # Some controllers replace a pod only once it has stopped.
        is_stopping = not waiting and any(p.booking.terminating for p in gangs.placed(key))
        if is_stopping or not goes_on:
            watch.broken_at = now
        watch.is_broken, watch.last_seen_broken = True, now

    def _has_lost_one_to_preemption(self, key: str) -> bool:
        snapshot = self._snapshot
        lost = [p.booking for p in self._gangs.placed(key) if p.booking.terminating]
        for name in snapshot.with_nominations:
            kept = snapshot.nodes[name].nominations.values()
            lost += (each.booking for each in kept if each.state is State.VACATED)
        own = (each for each in lost if each.gang and each.gang.key == key)
        return any(each.preempted or each.preempted_for not in ("", key) for each in own)

    def _order(self, key: str, watch: _Watch) -> Order:
        running = self._gangs.running(key)
        booking = running[0].booking
        assert booking.gang
        name, size = booking.gang.name, self._snapshot.catalog.terms_of(booking.gang).size
        why = f"Gang {name} " + (
            "has lost a member to preemption."
            if watch.is_preempted
            else f"has run only {len(running)} of its {size} pods for {self._timeout:g} s."
        )
        team = self._snapshot.teams.name_of(booking.namespace)
        victims = tuple(Victim(p.ref, p.node, team, why) for p in running if not p.booking.resident)
        return Order(PodRef(booking.namespace, name, key), victims, disbands=True)
