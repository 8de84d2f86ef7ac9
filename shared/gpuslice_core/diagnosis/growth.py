"""How many nodes each pool lacks: the queue is placed in its order, adding nodes as it goes.

Nobody is evicted here. Only the allocator knows which evictions are refused, so a preemption
counts once it has begun: its victims are leaving, and the room of leaving pods counts as free.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuslice_core.diagnosis.node_templates import Template, templates
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.node_pool import NodePool
from gpuslice_core.model.plan import Placement
from gpuslice_core.model.pod import Pod
from gpuslice_core.scheduling.filter.fit import Fitter
from gpuslice_core.scheduling.gang.assembly import as_they_are, assemble
from gpuslice_core.scheduling.queue.gang_room import GangRoom, past_limit
from gpuslice_core.scheduling.queue.order import QueueOrder
from gpuslice_core.scheduling.queue.queue import Group, Queue
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.score.policies import DEFAULT_POLICY, Policies, problem_with
from gpuslice_core.scheduling.score.ranking import place
from gpuslice_core.scheduling.state.node_info import leaving
from gpuslice_core.scheduling.state.snapshot import Snapshot

STARTUP_SECONDS = 900  # Cluster Autoscaler gives a node as long.


@dataclass
class Growth:
    needed: dict[str, int]  # By pool, beyond the nodes that are starting.
    starting: dict[str, int]
    counted_on: set[str] = field(default_factory=set)  # The nodes that waiting pods would go to.
    unhelped: int = 0  # Pods with cards that would still wait.


def growth(
    snapshot: Snapshot,
    waiting: Sequence[Pod],
    pools: Sequence[NodePool],
    ages: Mapping[str, float],
    policy: str = DEFAULT_POLICY,
    startup: float = STARTUP_SECONDS,
) -> Growth:
    """`ages` are those of the nodes, in seconds. One that is left out has just joined."""
    kinds = templates(snapshot, pools, ages)
    found = Growth({each.pool: 0 for each in kinds}, {each.pool: 0 for each in kinds})
    started: dict[str, NodeEntry] = {}
    for kind in kinds:
        for info in kind.members:
            if ages.get(info.name, 0) < startup and kind.is_unfinished(info):
                started[info.name] = kind.finished(info)
                found.starting[kind.pool] += 1
    if not any(pod.needs.requests for pod in waiting):
        return found
    soon = Snapshot(snapshot.catalog)
    for name, info in snapshot.nodes.items():
        entry, going = started.get(name) or info.entry(), leaving(info)
        staying = {uid: booking for uid, booking in entry.bookings.items() if uid not in going}
        soon.put(name, NodeEntry(entry.node, staying))
    trial = _Trial(soon, kinds, policy, waiting)
    placed = trial.run()
    found.needed |= trial.added
    found.counted_on = {each.node for each in placed if each.booking.cards} & snapshot.nodes.keys()
    found.unhelped = sum(bool(each.pod.needs.requests) for each in trial.queue)
    return found


class _Trial:
    def __init__(
        self, snapshot: Snapshot, kinds: Sequence[Template], policy: str, waiting: Iterable[Pod]
    ) -> None:
        self._snapshot, self._kinds, self._policies = snapshot, kinds, Policies(snapshot, policy)
        self.queue, self.added = Queue(snapshot), {each.pool: 0 for each in kinds}
        for info in snapshot.nodes.values():
            for booking in info.bookings.values():
                self._policies.observe(booking)
        for arrival, pod in enumerate(sorted(waiting, key=lambda p: (p.created, str(p.ref)))):
            self._policies.observe(pod.needs)
            self.queue.add(Waiting(pod, arrival), 0)

    def run(self) -> list[Placement]:
        snapshot, queue, placed = self._snapshot, self.queue, list[Placement]()
        order = QueueOrder(snapshot.teams, queue, Standings(snapshot, queue))
        queue.muster_gangs()
        while queue.ready:
            for group in order.one_pass():
                if not (placements := self._place(group) or self._grow(group)):
                    queue.block(group, snapshot.clock)
                for each in placements:
                    snapshot.book(each.node, each.uid, each.booking)
                    queue.remove(each.uid)
                placed += placements
                queue.muster_gangs()  # Members beyond a gang's size now start singly.
        return placed

    def _place(self, group: Group) -> list[Placement]:
        snapshot, gang, needs = self._snapshot, group.gang, group.first.pod.needs
        if not gang:
            fitter, policy = Fitter(snapshot, group.first), self._policies.of(needs)
            found = None if problem_with(needs) else place(snapshot, fitter, policy)
            return [found] if found else []
        if gang.problem or past_limit(snapshot, gang):
            return []
        assembly = assemble(snapshot, GangRoom(snapshot, gang.as_borrowed()), self._policies.of)
        return as_they_are(assembly) if assembly and not assembly.next_member else []

    def _grow(self, group: Group) -> list[Placement]:
        """In the first pool that helps. Autoscalers see to units without cards by themselves."""
        has_cards = any(each.pod.needs.requests for each in group.samples)
        attempts = (self._grow_pool(group, kind) for kind in self._kinds if has_cards)
        return next(filter(None, attempts), [])

    def _grow_pool(self, group: Group, kind: Template) -> list[Placement]:
        """With the fewest new nodes that let the unit start, or else with none."""
        before = self.added[kind.pool]
        most = min(len(group.gang.uids) if group.gang else 1, kind.room - before)

        def placed_with(more: int) -> list[Placement]:
            self._resize(kind, before + more)
            return self._place(group)

        if not (most and (placements := placed_with(most))):
            self._resize(kind, before)
            return []
        if most == 1:
            return placements
        return placed_with(bisect_left(range(most), True, 1, key=lambda n: bool(placed_with(n))))

    def _resize(self, kind: Template, wanted: int) -> None:
        now, self.added[kind.pool] = self.added[kind.pool], wanted
        for number in range(min(now, wanted), max(now, wanted)):
            name = f"{kind.pool}+{number}"  # No real node can have this name.
            self._snapshot.put(name, kind.new(name) if wanted > now else None)
