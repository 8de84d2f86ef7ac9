"""Nominations against starvation: they begin soft, and harden as model/nomination.py says."""

import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass

from gpuslice_core.model.booking import Placed
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.nomination import TRANSITIONS, Event, Nomination, State
from gpuslice_core.model.plan import Nominated, Placement, Plan
from gpuslice_core.scheduling.preempt.draining import Prospects, emptiest, soonest
from gpuslice_core.scheduling.preempt.gang_draining import soonest_for_gang
from gpuslice_core.scheduling.preempt.limits import Limits
from gpuslice_core.scheduling.preempt.nominees import Nominee, Nominees
from gpuslice_core.scheduling.queue.order import QueueOrder
from gpuslice_core.scheduling.queue.queue import Queue
from gpuslice_core.scheduling.queue.waking import Waking
from gpuslice_core.scheduling.state.snapshot import Snapshot

OVERTAKES = 3  # So many pods of a lower rank may take freed room before the nominee is starving.
SHORTEST_SECONDS = 30  # For which a nomination binds.
_LONGEST_DRAINING_SECONDS = 600  # One departure is little evidence that the rest will follow.


@dataclass(slots=True)
class _Patience:
    since: int  # The snapshot's clock. Room that was freed before it does not count.
    overtaken: int = 0


class Starvation:
    """For a gang, each `waiting` is its lead."""

    def __init__(
        self,
        snapshot: Snapshot,
        queue: Queue,
        order: QueueOrder,
        waking: Waking,
        nominees: Nominees,
        prospects_of: Callable[[Waiting], Prospects],
    ) -> None:
        self._prospects_of = prospects_of
        self._snapshot, self._queue, self._order, self._waking = snapshot, queue, order, waking
        self._patience: dict[str, _Patience] = {}
        self._nominees, self.limits = nominees, Limits(snapshot, queue, nominees)

    def seeks(self, waiting: Waiting) -> bool:
        """Whether freed room could make or harden the unit's nomination."""
        if not (old := self._snapshot.nomination_of(waiting.uid)):
            return self.limits.may_nominate(waiting)
        return old.state is State.SOFT and self.limits.may_harden(waiting)

    def after_failure(
        self, waiting: Waiting, failed_before: int | None, taken: Container[str], now: float
    ) -> Plan | None:
        """`failed_before` is the snapshot's clock when the pod last found no place, if it has.

        `taken` are the nodes on which this cycle has placed a pod.
        """
        old = self._nominees.all().get(waiting.uid)
        if not (old or self.limits.may_nominate(waiting)):
            return None
        if failed_before is None:
            return None if old else self._plan(waiting, self._soonest(waiting), State.SOFT, now)
        # Room that a pod ahead has taken at once is no room that this one could have kept.
        left = [node for node in self._waking.departures.since(failed_before) if node not in taken]
        if (plan := self._harden(waiting, Event.DEPARTURE, left, now)) or old:
            return plan
        places = self._soonest(waiting, self._waking.freed.since(failed_before))
        return self._plan(waiting, places, State.SOFT, now)

    def after_placements(self, placements: Iterable[Placement], now: float) -> Iterator[Plan]:
        snapshot, departures = self._snapshot, self._waking.departures
        last = {each.node: each.waiting for each in placements if each.node in departures.clocks}
        hindmost = {node: self._order.position(last[node]) for node in last if snapshot.nominees}
        starving = self._nominees.starving() if hindmost else []
        for uid in [each.uid for each in starving if each.nomination.state is not State.FIRM]:
            if not ((waiting := self._queue.get(uid)) and uid in snapshot.nominees):
                continue
            own = self._order.position(waiting)
            patience = self._patience.setdefault(uid, _Patience(snapshot.clock))
            for node, position in hindmost.items() if patience.overtaken < OVERTAKES else ():
                if position > own and departures.clocks[node] > patience.since:
                    patience.overtaken += self.limits.could_use(waiting, [node])
            left = departures.since(patience.since) if patience.overtaken >= OVERTAKES else []
            if plan := self._harden(waiting, Event.STARVATION, left, now):
                yield plan

    def restore(self, waiting: Waiting, nodes: Collection[str], now: float) -> Plan | None:
        """A pod's status does not say how hard its nomination was, so it is firm for a while."""
        snapshot, prospects = self._snapshot, self._prospects_of(waiting)
        if gang := self._queue.gang_of(waiting.uid):
            places = soonest_for_gang(snapshot, gang, prospects, nodes)
        else:
            places = soonest(snapshot, waiting, nodes, prospects)
        state = State.FIRM if self.limits.may_harden(waiting) else State.SOFT
        return self._plan(waiting, places, state, now, longest=SHORTEST_SECONDS)

    def lapsed(self, nominee: Nominee) -> list[Nominated]:
        state = nominee.nomination.state
        if state is not State.DRAINING:  # Overtakes go on counting until it has been firm.
            self._patience[nominee.uid] = _Patience(self._snapshot.clock)
        return nominee.changed(state=TRANSITIONS[state, Event.LAPSE], until=0, victims=())

    def tidy(self) -> None:
        self._patience = {u: p for u, p in self._patience.items() if u in self._snapshot.nominees}

    def _soonest(self, waiting: Waiting, news: Collection[str] | None = None) -> list[Placed]:
        """`news` are the nodes on which something has come free, unless this is its first look."""
        snapshot, old = self._snapshot, self._nominees.all().get(waiting.uid)
        if news is not None and not self.limits.could_use(waiting, news):
            return []
        prospects, gang = self._prospects_of(waiting), self._queue.gang_of(waiting.uid)
        if gang and old and news and not self._improves_on(old, news, prospects):
            return [Placed(uid, node, nomination.booking) for uid, node, nomination in old.places]
        if gang:
            return soonest_for_gang(snapshot, gang, prospects)
        # The pod that has left may be one that it could have evicted, which says nothing.
        if news is None or prospects.evictable:
            news = emptiest(snapshot, waiting, prospects)
        return soonest(snapshot, waiting, news, prospects)

    def _improves_on(self, old: Nominee, news: Collection[str], prospects: Prospects) -> bool:
        nodes, own = self._snapshot.nodes, {each.node for each in old.places}
        least = min(prospects.free[nodes[name].at] for name in own)
        return any(prospects.free[nodes[name].at] > least for name in news if name not in own)

    def _harden(self, waiting: Waiting, event: Event, left: list[str], now: float) -> Plan | None:
        """The nomination also moves, to one of the nodes that pods have `left`."""
        old = self._snapshot.nomination_of(waiting.uid)
        state = TRANSITIONS.get((old.state if old else State.SOFT, event))
        if not (left and state and self.limits.may_harden(waiting)):
            return None
        return self._plan(waiting, self._soonest(waiting, left), state, now)

    def _plan(
        self,
        waiting: Waiting,
        places: list[Placed],
        state: State,
        now: float,
        longest: float = math.inf,
    ) -> Plan | None:
        """The nomination, and those of a lower rank that give way: on its cards, or to a limit."""
        if not places:
            return None
        displaced = self.limits.displaced(waiting, places)
        lifted = displaced or self.limits.too_many(waiting)
        changes = [change for each in lifted for change in each.lifted()]
        if state is State.SOFT and any(each.nomination.state.is_hard for each in displaced):
            state = State.DRAINING  # It takes over room that was being kept.
        if state.is_hard and (rival := self.limits.to_soften(waiting, lifted)):
            changes += self.lapsed(rival)
        # It lasts as long again as the pod has waited, so one term will outlast any job that ends.
        term = max(SHORTEST_SECONDS, now - waiting.pod.created)
        term = min(term, longest, _LONGEST_DRAINING_SECONDS if state is State.DRAINING else term)
        until = math.ceil(now + term) if state.is_hard else 0
        self._patience.setdefault(waiting.uid, _Patience(self._snapshot.clock))
        guaranteed = not waiting.rank.borrowed
        lead = waiting.uid if self._queue.gang_of(waiting.uid) else ""
        for uid, node, booking in places:
            nomination = Nomination(state, booking, waiting.arrival, until, (), guaranteed, lead)
            changes.append(Nominated(uid, node, nomination))
        return Plan(nominations=changes)
