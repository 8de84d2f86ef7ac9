"""The clock, and all that stands around the planner: controllers, binder, kubelets and watcher.

The planner makes every decision. Pods start and stop in no time.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from gpuslice.simulate.jobs.cluster import Cluster
from gpuslice.simulate.jobs.job import Outcome, Unfinished
from gpuslice_core.metering.counters import part_of
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.eviction import Mode, Order
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.mobility import Mobility
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.objects import PodRef
from gpuslice_core.model.plan import Placement
from gpuslice_core.model.pod import Needs, Pod
from gpuslice_core.scheduling.cycle import Planner
from gpuslice_core.scheduling.preempt.mover import USUAL_MOVES, MoveLimits

# These guards end a run even if the planner never comes to rest.
_SHORTEST_TICK_SECONDS = 0.05
_MOST_EVICTIONS = 20  # Of one job, while no job arrives or ends.
_LONGEST_IDLE_SECONDS = 3600  # With nothing running, and nothing left to arrive.


class Settings(NamedTuple):
    policy: str
    preemption: Mode
    checkpoint: float  # Seconds.
    moves: MoveLimits = USUAL_MOVES


@dataclass(slots=True, eq=False)
class _Attempt:
    """One set of a job's pods. An evicted job gets a new one."""

    outcome: Outcome
    members: list[Needs]
    nodes: dict[str, str] = field(default_factory=dict)  # Of the pods that are placed, by UID.
    cards: dict[str, float] = field(default_factory=dict)  # By model.
    started: float = 0
    is_over: bool = False


class Driver:
    def __init__(self, cluster: Cluster, settings: Settings, job_done: Callable[[], None]) -> None:
        self._planner = Planner(
            settings.policy, preemption=settings.preemption, explains=False, moves=settings.moves
        )
        self._planner.set_records("namespaces", cluster.namespaces)
        for name, node in cluster.nodes.items():
            self._planner.set_node(name, NodeEntry(node))
        self._cards = {
            name: {card.uuid: card for card in node.cards} for name, node in cluster.nodes.items()
        }
        self._checkpoint, self._job_done = settings.checkpoint, job_done
        self._now = self._changed_at = 0.0
        self._serial = count(1)
        self._attempts: dict[str, _Attempt] = {}  # By the UID of each pod.
        self._ends: list[tuple[float, int, _Attempt]] = []  # A heap.
        self._evictions = Counter[Outcome]()  # Since a job last arrived or ended.

    def run(self, jobs: Iterable[tuple[Outcome, list[Needs]]]) -> None:
        """Fills in the outcomes. The jobs come in the order of submission, each with its pods."""
        arrivals, due = deque(jobs), math.inf
        while True:
            event = min(arrivals[0][0].job.submitted if arrivals else math.inf, self._next_end())
            if event == math.inf and due > self._changed_at + _LONGEST_IDLE_SECONDS:
                break
            self._now = now = min(event, due)
            if event == now:
                self._evictions.clear()
            while self._next_end() <= now:
                self._remove(heapq.heappop(self._ends)[2], succeeded=True)
                self._job_done()
            while arrivals and arrivals[0][0].job.submitted <= now:
                self._create(*arrivals.popleft())
            self._decide()
            due = max(self._planner.due(now), now + _SHORTEST_TICK_SECONDS)
        for attempt in set(self._attempts.values()):
            attempt.outcome.unfinished = Unfinished.STUCK
            self._job_done()

    def _next_end(self) -> float:
        while self._ends and self._ends[0][2].is_over:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    def _decide(self) -> None:
        """A batch is committed whole before any of its orders is carried out."""
        while True:
            plans = self._planner.decide(self._now).plans
            for plan in plans:
                for placement in plan.placements:
                    self._bind(placement)
            for plan in plans:
                if plan.order and not plan.order.dry_run:
                    self._evict(plan.order)
            if not self._planner.has_work(self._now):
                return

    def _create(self, outcome: Outcome, members: list[Needs]) -> None:
        attempt, now, gang = _Attempt(outcome, members), self._now, None
        if len(members) > 1:
            key = f"gang-{next(self._serial)}"
            gang = Membership(key, key, len(members))
        for needs in members:
            arrival = next(self._serial)
            uid = f"{arrival:09}"  # Names settle ties within a second, so they sort by age.
            pod = Pod(
                PodRef(needs.namespace, uid, uid),
                created=int(now),
                needs=needs,
                priority=outcome.job.priority,
                workload=gang.key if gang else "",
                gang=gang,
                owner="" if gang else str(id(outcome)),
                mobility=None if gang else Mobility(rules=needs.rules),
            )
            self._attempts[uid] = attempt
            self._planner.set_pod(uid, Waiting(pod, arrival), now)
        self._changed_at = now

    def _bind(self, placement: Placement) -> None:
        """One plan places all of a gang, and the job starts with the last of its placements."""
        attempt, cards = self._attempts[placement.uid], self._cards[placement.node]
        attempt.nodes[placement.uid], self._changed_at = placement.node, self._now
        for uuid, held in placement.booking.cards.items():
            card = cards[uuid]
            attempt.cards[card.model] = attempt.cards.get(card.model, 0) + part_of(card, held)
        if len(attempt.nodes) == len(attempt.members):
            attempt.started, outcome = self._now, attempt.outcome
            end = self._now + max(outcome.job.duration - outcome.saved, 0)
            heapq.heappush(self._ends, (end, next(self._serial), attempt))

    def _evict(self, order: Order) -> None:
        """A job goes whole with its first victim, and its controller creates the pods again."""
        for victim in order.victims:
            if not (attempt := self._attempts.get(victim.pod.uid)):
                continue
            self._remove(attempt, succeeded=False)
            attempt.outcome.note_eviction(self._checkpoint)
            attempt.outcome.moves += bool(victim.moves_to)
            self._evictions[attempt.outcome] += 1
            if self._evictions[attempt.outcome] < _MOST_EVICTIONS:
                self._create(attempt.outcome, attempt.members)
            else:
                attempt.outcome.unfinished = Unfinished.THRASHING
                self._job_done()

    def _remove(self, attempt: _Attempt, succeeded: bool) -> None:
        attempt.is_over, self._changed_at = True, self._now
        attempt.outcome.note_stint(attempt.started, self._now, attempt.cards)
        for uid, node in attempt.nodes.items():
            del self._attempts[uid]
            entry = self._planner.snapshot.nodes[node].entry()
            booking = entry.bookings.pop(uid)
            if booking.workload and not succeeded:  # As mirror.lua's keep_vacated.
                entry.nominations[uid] = Nomination(State.VACATED, booking)
            self._planner.set_node(node, entry)
