"""Deciding for the whole line: who goes where, and what the others are told."""

from collections import deque
from dataclasses import dataclass, field

from gpuslice_core.model import names
from gpuslice_core.model.entries import Earmark, NodeEntry, Rank, Waiting
from gpuslice_core.model.selectors import Labels
from gpuslice_core.model.text import quoted
from gpuslice_core.placement.cluster import Cluster, Host
from gpuslice_core.placement.explain import explain
from gpuslice_core.placement.line import Group, Line
from gpuslice_core.placement.place import Placement, place, room_for, usable_cards
from gpuslice_core.placement.policies import POLICIES
from gpuslice_core.placement.starvation import StarvationGuard

BATCH = 128
# Every changed reason is a write to the API server, and in a busy cluster the figures in them
# change all the time. So a pod's first reason goes out at once, and later ones at this pace.
_REWORDINGS_PER_SECOND = 20
_FEW_NODES = 16


@dataclass(slots=True)
class Plan:
    placements: list[Placement] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # By pod UID.
    earmarks: dict[str, Earmark | None] = field(default_factory=dict)  # By node. None lifts one.


class Planner:
    def __init__(self, default_policy: str) -> None:
        self.cluster = Cluster()
        self.line = Line()
        self._default_policy = default_policy
        self._guard = StarvationGuard(self.cluster)
        self._roomier: set[str] = set()
        self._rules_changed = False
        self._reasons_outdated = False
        self._to_reword: deque[Group] = deque()
        self._reword_at = 0.0

    def set_pod(self, uid: str, waiting: Waiting | None, now: float) -> None:
        if waiting:
            self.line.add(waiting, now)
            self._guard.pod_arrived(uid)
        else:
            self.line.remove(uid)
            self._guard.forget_pod(uid)

    def set_namespaces(self, namespaces: dict[str, Labels]) -> None:
        self._rules_changed |= namespaces != self.cluster.namespaces
        self.cluster.namespaces = namespaces

    def set_node(self, name: str, entry: NodeEntry | None) -> None:
        old = self.cluster.hosts.get(name)
        self.cluster.put(name, entry)
        new = self.cluster.hosts.get(name)
        self._reasons_outdated = True
        if not (old and new and old.node == new.node):
            self._rules_changed = True
            self._guard.node_changed(name)
            return
        left = [
            booking for uid, booking in old.bookings.items() if new.bookings.get(uid) != booking
        ]
        if left or old.earmark != new.earmark:
            self._roomier.add(name)
        if old.bookings.keys() - new.bookings.keys():
            self._guard.pod_departed(name)
        # An anti-affinity reaches other nodes than its own, and a resident bounds what can fit.
        self._rules_changed |= any(booking.anti_affinity or booking.resident for booking in left)

    def retract(self, placement: Placement) -> None:
        """Undo a placement that the ledger refused. The caller reloads its node and its pod."""
        host = self.cluster.hosts[placement.node]
        bookings = {uid: booking for uid, booking in host.bookings.items() if uid != placement.uid}
        self.cluster.put(host.name, NodeEntry("", host.node, bookings, host.earmark))
        self._roomier.add(host.name)

    def has_work(self) -> bool:
        return bool(self._roomier or self._rules_changed or self.line.next_group())

    def decide(self, now: float) -> Plan:
        """Plan one batch. The placements are booked in the copy, as if already reserved."""
        plan = Plan()
        self.line.end_backoffs(now)
        self._wake_blocked()
        hindmost: dict[str, Rank] = {}
        for _ in range(BATCH):
            if (group := self.line.next_group()) is None:
                break
            waiting = group.first
            if placement := self._place(waiting):
                plan.placements.append(placement)
                hindmost[placement.node] = waiting.rank
            else:
                self.line.block(group)
                self._tell([pod for pod in group.pods if not pod.reason], group, plan)
                self._reasons_outdated = True
        self._reword(plan, now)

        blocked = (group.first for group in self.line.blocked.values())
        plan.earmarks |= self._guard.earmarks(
            (waiting for waiting in blocked if not self._problem(waiting)), hindmost, now
        )
        plan.earmarks |= {n: None for n, e in self.cluster.earmarked.items() if e.until <= now}
        return plan

    def _place(self, waiting: Waiting) -> Placement | None:
        if self._problem(waiting):
            return None
        policy = POLICIES[waiting.pod.needs.policy or self._default_policy]
        if placement := place(self.cluster, waiting, policy):
            self.cluster.book(self.cluster.hosts[placement.node], waiting.uid, placement.booking)
            self.line.remove(waiting.uid)
            self._guard.forget_pod(waiting.uid)
            self._reasons_outdated = True
        return placement

    def _wake_blocked(self) -> None:
        """Give another try to the groups that what has changed could help."""
        hosts = [host for name in self._roomier if (host := self.cluster.hosts.get(name))]
        everyone = self._rules_changed or len(hosts) > _FEW_NODES
        if self._rules_changed:
            self._guard.hope_again()
        self._roomier, self._rules_changed = set(), False
        if everyone or hosts:
            for group in list(self.line.blocked.values()):
                if everyone or any(_might_hold(host, group.first) for host in hosts):
                    self.line.wake(group)

    def _reword(self, plan: Plan, now: float) -> None:
        if now < self._reword_at:
            return
        if not self._to_reword and self._reasons_outdated:
            self._to_reword.extend(self.line.blocked.values())
            self._reasons_outdated = False
        if not self._to_reword:
            return
        told = len(plan.reasons)
        for _ in range(min(BATCH, len(self._to_reword))):
            group = self._to_reword.popleft()
            if self.line.blocked.get(group.key) is group:
                self._tell(group.pods, group, plan)
        self._reword_at = now + max(1, (len(plan.reasons) - told) / _REWORDINGS_PER_SECOND)

    def _tell(self, pods: list[Waiting], group: Group, plan: Plan) -> None:
        if pods:
            reason = self._problem(group.first) or explain(self.cluster, group.first)
            for waiting in pods:
                if waiting.reason != reason:
                    waiting.reason = plan.reasons[waiting.uid] = reason

    @staticmethod
    def _problem(waiting: Waiting) -> str:
        needs = waiting.pod.needs
        if needs.policy and needs.policy not in POLICIES:
            return f"{names.POLICY} is {quoted(needs.policy)}. Use one of: {', '.join(POLICIES)}."
        return needs.problem


def _might_hold(host: Host, waiting: Waiting) -> bool:
    needs = waiting.pod.needs
    if (room := room_for(host, needs, waiting.rank)) is None:
        return False
    spaces = usable_cards(host, room, needs).values()
    return all(sum(space.holds(r) for space in spaces) >= r.cards for r in needs.requests)
