"""The allocator's queue, worked out from the API server alone."""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from gpuslice.survey import tables
from gpuslice.survey.cache import Cache
from gpuslice_core.diagnosis.diagnose import diagnose
from gpuslice_core.diagnosis.findings import Diagnosis
from gpuslice_core.diagnosis.gangs import diagnose_gang
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.pod import Pod
from gpuslice_core.scheduling.filter.team_limit import limit_for
from gpuslice_core.scheduling.preempt.mover import MoveLimits, Mover
from gpuslice_core.scheduling.preempt.refusals import Refusals
from gpuslice_core.scheduling.preempt.search import Preemption, VictimSearch
from gpuslice_core.scheduling.queue.gang_room import past_limit
from gpuslice_core.scheduling.queue.order import QueueOrder
from gpuslice_core.scheduling.queue.queue import Group, Queue
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.state.pools import Kind
from gpuslice_core.scheduling.state.snapshot import Snapshot


class QueueView:
    def __init__(self, snapshot: Snapshot, pods: list[Pod]) -> None:
        self.snapshot, self.queue = snapshot, Queue(snapshot)
        self.standings = Standings(snapshot, self.queue)
        self.order = QueueOrder(snapshot.teams, self.queue, self.standings)
        self._search = VictimSearch(snapshot, self.queue, self.standings)
        for pod in pods:
            self.queue.add(Waiting(pod), 0)
        self.queue.muster_gangs()

    @classmethod
    async def taken(cls, api: Api, cache: Cache, *more: Pod) -> Self:
        """The caller fills in the namespaces, and so decides whether it can do without."""
        snapshot, pods = cache.snapshot(), [*cache.waiting(), *more]
        members = {*cache.memberships(), *(pod.gang for pod in more if pod.gang)}
        await tables.fill_gangs(api, snapshot, members)
        # A pod whose volumes are not known could never fit, and so would count for nothing.
        if snapshot.teams.configured and any(pod.claims for pod in pods):
            with suppress(Denied):
                await tables.fill_volumes(api, snapshot)
        return cls(snapshot, pods)

    def ahead_of(self, waiting: Waiting) -> int:
        """How many pods have their turn first, and could take a kind of card that this one could.

        Pods that were created in the same second count as level.
        """
        own, ahead = self.order.position(waiting), 0
        for group in self.queue.ready:
            first = self.order.position(group.first)
            if group.gang:
                before = len(group.gang.uids) if first < own else 0
            else:
                before = sum(first._replace(created=each.pod.created) < own for each in group.pods)
            if before and self._competes(group, waiting):
                ahead += before
        return ahead

    def _competes(self, rival: Group, waiting: Waiting) -> bool:
        """A unit that its team's limit holds is in the way only of teammates that are held too."""
        shared = self.standings.reach(rival.first).keys() & self.standings.reach(waiting).keys()
        team_of = self.snapshot.teams.name_of
        closed = self._closed_to(rival.first)
        if team_of(rival.first.pod.ref.namespace) == team_of(waiting.pod.ref.namespace):
            closed -= self._closed_to(waiting)
        return bool(shared - closed)

    def _closed_to(self, waiting: Waiting) -> set[Kind]:
        """The kinds of card on which its unit would pass its team's limit."""
        if (gang := self.queue.gang_of(waiting.uid)) and past_limit(self.snapshot, gang):
            return set(self.snapshot.teams.kinds)
        limit = limit_for(self.snapshot, waiting)
        return set(limit.closed) if limit else set()

    def unit_of(self, pod: Pod) -> Waiting:
        """The pod, or else the lead of the gang that it must start with."""
        gang = self.queue.gang_of(pod.ref.uid)
        return gang.lead if gang else self.queue.get(pod.ref.uid) or Waiting(pod)

    def diagnose(self, pod: Pod, leaving: Collection[str] = ()) -> Diagnosis:
        if gang := self.queue.gang_of(pod.ref.uid):
            self.standings.rank(gang.lead)
            return diagnose_gang(self.snapshot, gang, leaving)
        return diagnose(self.snapshot, pod, leaving)

    def preemption(self, waiting: Waiting) -> Preemption | None:
        """Whom the unit may evict.

        Room that earlier evictions are freeing belongs to the units that they were made for. So
        those are nominated first, and stay so in the snapshot.
        """
        leads = [each for each in self.queue if self.unit_of(each.pod) is each]
        for other in (lead for lead in leads if lead is not waiting):
            found = self._search.resumed(other)
            for uid, node, nomination in found.nominations(time.time()) if found else ():
                self.snapshot.put(node, self.snapshot.nodes[node].nominating(uid, nomination))
                self.queue.leave_group(uid)
        return self._search.find(waiting)

    def move(self, waiting: Waiting, if_all_consented: bool = False) -> Preemption | None:
        """Pods of any age may move, since the allocator's --move-after is not known here."""
        snapshot, marked = self.snapshot, self.snapshot.movable_namespaces
        limits = MoveLimits(after=-math.inf)
        mover = Mover(snapshot, self.queue, self.standings, self._search, limits)
        try:
            if if_all_consented:
                snapshot.movable_namespaces = set(snapshot.catalog.namespaces)
            return mover.find(waiting, Refusals(), None, time.time(), at_once=True)
        finally:
            snapshot.movable_namespaces = marked
