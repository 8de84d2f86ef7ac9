"""The teams of a chaos run, and the judge of their limits and of each eviction."""

import re
import time
from collections import defaultdict, deque
from typing import NamedTuple

from tests.chaos.gangs import DISBANDED
from tests.support import checker, neighbours, rules
from tests.support.world import condition

GIB = 1024
GUARANTEES = {"default": 0, "red": 200 * GIB, "blue": 560 * GIB, "green": 96 * GIB}
LIMITS = {"red": 280 * GIB, "green": 96 * GIB}
SMALLEST_CARD, LARGEST_CARD = 16 * GIB, 40 * GIB
_STALE_SECONDS = 30  # A service may act on what it saw before a pause or a delay.
_POOLED = {team: {"": mib} for team, mib in GUARANTEES.items()}


class Seen(NamedTuple):
    unit: str  # The name of its gang, or its own.
    team: str
    priority: int
    charge: int  # For a pod that waits, on the smallest card.
    created: float
    bound: float | None
    stopping: bool
    uncertain: bool  # The allocator may rightly leave it out of its team's count.
    preempts: bool


class Referee:
    """An eviction is right if the rules allowed it at some recent moment.

    A pod starts when it is reserved, which only the ledger shows. That lies between its creation
    and its Binding, and the doubt goes in favour of the eviction.
    """

    def __init__(self, nodes):
        self.faults = []
        self.evicted = {}  # The preemptor, by victim.
        self.disbanded = set()  # The members of broken gangs, which gangs.py judges.
        self.moved, self.idle = set(), set()  # Those that were evicted for these causes.
        self.confirmed_idle = (
            set()
        )  # Pairs of a pod and the time of a mark that its agent has seen.
        self.reclaimed = 0  # Evictions that no difference in priority would have allowed.
        self._nodes, self._seen, self._on = nodes, {}, {}
        self._history = deque()

    def see(self, pod, gone):
        now, name = time.monotonic(), pod["metadata"]["name"]
        while self._history and self._history[0][0] < now - _STALE_SECONDS:
            self._history.popleft()
        notice = checker.mark(pod)
        if checker.is_evicted(pod) and not self.has_evicted(name):
            if checker.gang_of(pod) and notice.startswith(DISBANDED):
                self.disbanded.add(name)
            elif notice.startswith("Moved"):
                self.moved.add(name)
                if pod["metadata"]["annotations"].get("gpuslice.io/movable") != "true":
                    self.faults.append(f"{name} was moved, and is not marked movable")
            elif "was idle" in notice:
                self.idle.add(name)
                marked = condition(pod, "gpuslice.io/Preempted")["lastTransitionTime"]
                if (name, marked) not in self.confirmed_idle:
                    self.faults.append(f"{name} was taken for idle without its agent's word")
            else:
                self._judge_eviction(name, notice)
        if gone or not checker.is_live(pod):
            self._seen.pop(name, None)
            self._on.pop(name, None)
        else:
            self._note(pod, now, bool(notice))
        self._history.append((now, dict(self._seen), self._on_lost_nodes()))

    def has_evicted(self, name):
        return any(name in each for each in (self.evicted, self.disbanded, self.moved, self.idle))

    def _note(self, pod, now, marked):
        name, spec = pod["metadata"]["name"], pod["spec"]
        node, old = spec.get("nodeName"), self._seen.get(name)
        sizes = checker.cards(self._nodes[node]) if node in self._nodes else {}
        # A gang that waits counts only if it is complete, and any unit only if it could ever fit.
        may_never_fit = checker.gang_of(pod) or neighbours.claims_of(pod)
        may_not_count = spec["schedulerName"] != "gpuslice" or may_never_fit
        self._seen[name] = Seen(
            checker.gang_of(pod) or name,
            pod["metadata"]["namespace"],
            spec["priority"],
            old.charge if old and old.bound else checker.charge(pod, sizes, SMALLEST_CARD),
            old.created if old else now,
            (old and old.bound) or (now if node else None),
            "deletionTimestamp" in pod["metadata"],
            marked or bool(not node and may_not_count),
            spec["preemptionPolicy"] != "Never",
        )
        if node and name not in self._on:
            self._on[name] = node
            team, lost = self._seen[name].team, self._on_lost_nodes()
            held = [self._seen[n] for n in self._on.keys() - lost if self._seen[n].team == team]
            if (used := sum(each.charge for each in held)) > LIMITS.get(team, used):
                self.faults.append(f"{name} took team {team} over its limit, to {used} MiB")

    def _on_lost_nodes(self):
        return {name for name, node in self._on.items() if node not in self._nodes}

    def _judge_eviction(self, victim, notice):
        named = re.match(r"Preempted by \S+/(\S+) ", notice)
        self.evicted[victim] = preemptor = named and named[1]
        for _, seen, lost in reversed(self._history):
            if {preemptor, victim} <= seen.keys() and _allows(preemptor, victim, seen, lost):
                self.reclaimed += seen[preemptor].priority <= seen[victim].priority
                return
        self.faults.append(f"{victim} was evicted against the rules: {notice}")


def _allows(preemptor, victim, seen, lost):
    """A gang is one unit, with all its members that stay."""

    def units(names, started, pick=min):
        members = defaultdict(list)
        for name in names:
            each = seen[name]
            start = each.bound and getattr(each, started)
            members[each.unit].append(
                rules.Unit(name, each.team, each.priority, {"": each.charge}, start)
            )
        return {name: rules.as_one(name, own, pick) for name, own in members.items()}

    wanting, going = seen[preemptor], seen[victim]
    if wanting.bound or not wanting.preempts or wanting.unit == going.unit:
        return False
    staying = [name for name, each in seen.items() if not each.stopping]
    ours = {preemptor, *(name for name in staying if seen[name].unit == wanting.unit)}
    theirs = {victim, *(name for name in staying if seen[name].unit == going.unit)}
    # A replacement counts where the rest of its gang does, and without a member that is lost.
    unit = units(ours - lost, "created")[wanting.unit]
    target = units(theirs, "bound", max)[going.unit]
    holds_a_card = any(seen[name].charge and seen[name].bound for name in theirs - lost)
    if not (holds_a_card or going.charge) and unit.priority > target.priority:
        return True
    certain = (name for name in staying if not (name in lost or seen[name].uncertain))
    own = rules.is_guaranteed(unit, units(certain, "bound", max).values(), _POOLED)
    is_owed = rules.is_guaranteed(target, units(staying, "created").values(), _POOLED)
    return rules.outranks(unit, own, target, is_owed)


def may_be_held_by_its_limit(pod, nodes, pods):
    team, sizes = pod["metadata"]["namespace"], {}
    for node in nodes if team in LIMITS else ():
        sizes |= checker.cards(node)
    own = (p for p in pods if p["metadata"]["namespace"] == team and p["spec"].get("nodeName"))
    used = sum(checker.charge(each, sizes, 0) for each in own if checker.is_live(each))
    return team in LIMITS and used + checker.charge(pod, {}, LARGEST_CARD) > LIMITS[team]
