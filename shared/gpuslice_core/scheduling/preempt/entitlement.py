"""Whom one unit may evict.

It must outrank its victim, and the victim must be borrowed or of its own team. Budgets count only
cards, so a pod without one goes by priority alone, as it does under kube-scheduler.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpuslice_core.model import names
from gpuslice_core.model.booking import IDLE_PRIORITY, Booking, Placed
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.eviction import Victim
from gpuslice_core.scheduling.filter.pod_affinity import selects_all
from gpuslice_core.scheduling.preempt.doomed import ByNode
from gpuslice_core.scheduling.preempt.refusals import Refusals
from gpuslice_core.scheduling.preempt.relocation import may_move
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.teams import Holding


class Tenant(NamedTuple):
    """A unit that holds room: a pod, or the members of a gang, which can only go together."""

    uid: str  # Of one of its pods that has a card, if any has.
    pods: Sequence[Placed]
    booking: Booking  # Of the pod that ranks highest.
    holding: Holding | None  # None if it has no card.
    charge: int
    guaranteed: bool

    def on(self, node: str) -> list[Booking]:
        return [each.booking for each in self.pods if each.node == node]


def uids_of(tenants: Iterable[Tenant]) -> list[str]:
    return [pod.uid for tenant in tenants for pod in tenant.pods]


def worth(tenant: Tenant) -> tuple[int, ...]:
    booking = tenant.booking
    return tenant.guaranteed, booking.priority, tenant.charge, -booking.started, -booking.created


class Entitlement:
    """It goes by `waiting.rank`. For a gang, `waiting` is any member in its guise."""

    def __init__(
        self,
        snapshot: Snapshot,
        standings: Standings,
        waiting: Waiting,
        refusals: Refusals | None = None,
        gang: Muster | None = None,
        doomed: ByNode | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        self.only = only  # The UIDs of the pods that a move may take.
        self.waiting, self.refusals, self.doomed = waiting, refusals, doomed or {}
        self.team = snapshot.teams.name_of(waiting.pod.needs.namespace)
        # For a gang: one victim in each namespace, of those that its other members have chosen.
        self.chosen: dict[str, Booking] = {}
        self._next_in_line: set[str] = set()
        self._snapshot, self._standings, self._gang = snapshot, standings, gang
        pods = [shape[0].pod for shape in gang.shapes] if gang else [waiting.pod]
        self._near = {pod.needs.pod_rules.affinity for pod in pods} - {()}
        self._gangs: dict[str, Tenant] = {}

    def tenants(self, info: NodeInfo, uids: Iterable[str]) -> list[Tenant]:
        """The units that these pods of the node belong to."""
        found = (self._tenant(Placed(uid, info.name, info.bookings[uid])) for uid in uids)
        return list({tenant.uid: tenant for tenant in found}.values())

    def may_evict(self, tenant: Tenant) -> bool:
        is_spared = any(self._spares(each.uid, each.booking) for each in tenant.pods)
        guaranteed = tenant.guaranteed or tenant.uid in self._next_in_line
        return not is_spared and self._outranks(tenant, guaranteed)

    def may_evict_together(self, tenants: Sequence[Tenant]) -> bool:
        """Each of which it may evict alone."""
        if self.refusals:
            bookings = [pod.booking for tenant in tenants for pod in tenant.pods]
            if self.refusals.of_together([*bookings, *self.chosen.values()]):
                return False
        return len(tenants) < 2 or not self.breaks_a_guarantee(tenants)

    def spare_the_next_in_line(self) -> None:
        """From now on, no set of the units that it may evict breaks a guarantee."""
        self._next_in_line.update(*map(self._standings.next_in_line, self._snapshot.teams))

    def breaks_a_guarantee(self, tenants: Sequence[Tenant]) -> bool:
        """Each is judged with the others gone."""
        by_uid = {each.uid: each for each in tenants}
        holdings = {each.uid: each.holding for each in tenants if each.holding}
        guaranteed = self._standings.guaranteed_without_each_other(holdings)
        return not all(self._outranks(by_uid[uid], guaranteed=True) for uid in guaranteed)

    def victims(self, tenants: Iterable[Tenant]) -> tuple[Victim, ...]:
        return tuple(self._victim(tenant, pod) for tenant in tenants for pod in tenant.pods)

    def _tenant(self, pod: Placed) -> Tenant:
        gang = pod.booking.gang
        if not (gang and pod.uid in (core := self._snapshot.gangs.core(gang))):
            return self._unit([pod])
        if gang.key not in self._gangs:
            self._gangs[gang.key] = self._unit(list(core.values()))
        return self._gangs[gang.key]

    def _unit(self, pods: list[Placed]) -> Tenant:
        booking = min((each.booking for each in pods), key=lambda b: (-b.priority, b.started))
        for uid, node, _ in pods:
            if (holding := self._snapshot.teams.holding(node, uid)) and holding.charges:
                unit = self._standings.unit_of(uid, holding)
                guaranteed = self._standings.is_guaranteed(uid, holding)
                return Tenant(uid, pods, booking, unit, sum(unit.charges.values()), guaranteed)
        return Tenant(pods[0].uid, pods, booking, None, 0, False)

    def _spares(self, uid: str, booking: Booking) -> bool:
        own = self.waiting.pod.gang
        return bool(
            booking.resident
            or (own and booking.gang and booking.gang.key == own.key)
            or (self.refusals and self.refusals.of(uid, booking))
            or any(selects_all(near, self._snapshot.catalog, booking) for near in self._near)
        )

    def _victim(self, tenant: Tenant, pod: Placed) -> Victim:
        rank, priority = self.waiting.rank, tenant.booking.priority
        that = f"Gang {self._gang.member.name}" if self._gang else "That pod"
        this = "this pod's gang" if len(tenant.pods) > 1 else "this one"
        if is_idle := priority == IDLE_PRIORITY:
            why = f"{that} needs the room, and {this} was idle past its {names.IDLE_AFTER}."
        elif tenant.holding and not (rank.borrowed or tenant.guaranteed):
            why = f"{that} is within the guarantee of team {self.team}, and {this} borrowed."
        else:
            why = f"{that} has priority {rank.priority}, and {this} {priority}."
        team = self._snapshot.teams.name_of(pod.booking.namespace)
        return Victim(pod.ref, pod.node, team, why, is_idle)

    def _outranks(self, tenant: Tenant, guaranteed: bool) -> bool:
        rank, priority = self.waiting.rank, tenant.booking.priority
        if not tenant.holding or (rank.borrowed and not guaranteed):
            return rank.priority > priority
        is_teammate = tenant.holding.team == self.team
        if guaranteed:
            return is_teammate and not rank.borrowed and rank.priority > priority
        # A teammate of a higher priority may borrow one model while this pod is guaranteed another.
        # Once it waited, it would take that guarantee, and evict this pod in turn.
        return not is_teammate or rank.priority >= priority


class MoveEntitlement(Entitlement):
    """Whom one unit may have moved. Such a pod keeps running elsewhere, so its rank is no bar."""

    def may_evict(self, tenant: Tenant) -> bool:
        is_movable = tenant.uid in (self.only or ()) and may_move(self._snapshot, tenant.booking)
        return is_movable and not self._spares(tenant.uid, tenant.booking)

    def breaks_a_guarantee(self, tenants: Sequence[Tenant]) -> bool:
        return False
