"""Which units are guaranteed, and which are borrowed. A unit is a pod or a gang.

A unit is guaranteed if it fits its team's guarantee after counting the team's units of a higher
priority, running or waiting, and those of its own priority that started earlier. Waiting units
count so that eviction comes to rest: otherwise one would gain its standing by the eviction of a
teammate, and lose it on that teammate's return.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpuslice_core.model.booking import Booking
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.pod import Rank
from gpuslice_core.scheduling.filter.team_limit import limit_for
from gpuslice_core.scheduling.queue.gang_room import past_limit
from gpuslice_core.scheduling.queue.grouping import is_preempting
from gpuslice_core.scheduling.queue.queue import Group, Queue
from gpuslice_core.scheduling.queue.reach import gang_reach, reach
from gpuslice_core.scheduling.state.pools import Charges, charges_on, kinds_on, total
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.teams import Holding, Team, merged

_Pooled = dict[str, int]  # MiB in each pool of a guarantee.
_Kinds = tuple[tuple[str, int], ...]
_SPARE_REACHES = 256


class _Tally(NamedTuple):
    as_of: Hashable
    counted: dict[str, _Pooled]  # By UID: all that counts ahead of the pod.
    units: dict[str, Holding]  # By UID: what the pod's whole unit holds.
    guaranteed: set[str]


class Standings:
    def __init__(self, snapshot: Snapshot, queue: Queue) -> None:
        self._snapshot, self._teams, self._queue = snapshot, snapshot.teams, queue
        self._reaches = dict[Hashable, tuple[Hashable, Charges]]()  # By group, even a past one.
        self._tallies = WeakKeyDictionary[Team, _Tally]()
        self._by_priority = WeakKeyDictionary[Team, tuple[Hashable, dict[int, _Pooled]]]()

    # Waiting units

    def rank(self, waiting: Waiting) -> Rank:
        """A unit ranks as guaranteed if it would be on some card. Sets `waiting.rank` too."""
        team = self._with_guarantee(waiting)
        as_of = team and self._as_of(team)
        if as_of == waiting.ranked_as_of:
            return waiting.rank
        headroom: dict[tuple[str, int], float] = {}
        if team:
            counted = self._ahead_of(team, waiting)
            for kind, charge in self.reach(waiting).items():
                if charge <= (left := team.guarantee.left(counted, kind)):
                    headroom[kind] = left
            if headroom and not self._has_room_on(waiting, tuple(headroom)):
                headroom = {}
        waiting.stand(headroom)
        waiting.ranked_as_of = as_of
        return waiting.rank

    def covers(self, lead: Waiting, places: Iterable[tuple[str, Booking]]) -> bool:
        """Whether a gang would be guaranteed with these bookings on these nodes."""
        nodes, team = self._snapshot.nodes, self._with_guarantee(lead)
        charges = total(charges_on(kinds_on(nodes[name].node), b.cards) for name, b in places)
        if not (team and charges):
            return False
        return team.guarantee.passed(self._ahead_of(team, lead), charges) is None

    def guaranteed_in(self, group: Group) -> int:
        """How many of its pods could start as guaranteed, one after the other."""
        first = group.first
        if self.rank(first).borrowed:
            return 0
        if group.gang:
            return len(group.gang.uids)
        guarantee, room = self._teams.of(first.pod.needs.namespace).guarantee, dict[str, float]()
        for kind, charge in self.reach(first).items():
            pool = guarantee.pool_of(kind.model)
            room[pool] = max(room.get(pool, 0), first.headroom.get(kind, 0) // max(charge, 1))
        return min(len(group.pods), int(sum(room.values())))

    def outlook(self, group: Group) -> object:
        """While this stays the same, so does what the budget lets its first unit do."""
        self.rank(group.first)
        limits = list(filter(None, (limit_for(self._snapshot, each) for each in group.samples)))
        is_held_back = bool(limits and group.gang and past_limit(self._snapshot, group.gang))
        return tuple(group.first.headroom), [[*each.closed] for each in limits], is_held_back

    def reach(self, waiting: Waiting) -> Charges:
        group = self._queue.group_of(waiting.uid)
        return self._reach_of(group) if group else reach(self._snapshot, waiting)

    def _reach_of(self, group: Group, kinds: _Kinds | None = None) -> Charges:
        """`kinds` are the only cards for a gang to take, if not all."""
        snapshot, gang, first = self._snapshot, group.gang, group.first
        as_of = snapshot.resized_last, self._teams.of(first.pod.needs.namespace).limit, gang
        if (known := self._reaches.get((group.key, kinds))) is None or known[0] != as_of:
            found = (
                gang_reach(snapshot, replace(gang, kinds=kinds)) if gang else reach(snapshot, first)
            )
            if len(self._reaches) > 2 * len(self._queue) + _SPARE_REACHES:
                self._reaches.clear()
            known = self._reaches[group.key, kinds] = as_of, found
        return known[1]

    def _has_room_on(self, waiting: Waiting, kinds: _Kinds) -> bool:
        """A kind is in a gang's reach if one member could go there, and all may not."""
        group = self._queue.group_of(waiting.uid)
        if not (group and group.gang) or len(kinds) == len(self._reach_of(group)):
            return True
        return bool(self._reach_of(group, kinds))

    # Pods that hold cards

    def guaranteed_of(self, team: Team) -> set[str]:
        """By UID. If the budget cannot be read, all are: a slip of the pen must evict nobody."""
        if team.budget.problems:
            return {uid for _, uid in team.holdings}
        return self._tally(team).guaranteed if team.guaranteed_mib else set()

    def unit_of(self, uid: str, holding: Holding) -> Holding:
        """What the pod holds, together with the rest of its gang."""
        team = self._teams.of(holding.namespace)
        return self._tally(team).units[uid] if holding.gang else holding

    def guaranteed_without_each_other(self, units: Mapping[str, Holding]) -> Iterator[str]:
        """A unit that is borrowed may be guaranteed once an older one of its team is gone."""
        gone = defaultdict[str, _Pooled](dict)  # By team.
        for uid, holding in sorted(units.items(), key=lambda item: item[1].seniority):
            team = self._teams.of(holding.namespace)
            if team.budget.problems:
                yield uid
            elif team.guaranteed_mib:
                freed = gone[team.name]
                if _fits(team, holding, self._tally(team).counted[uid], freed):
                    yield uid
                if not holding.leaving:
                    _add(freed, team.guarantee.weigh(holding.charges))

    def next_in_line(self, team: Team) -> set[str]:
        """By UID, the borrowers that the guarantee would cover if the other borrowers were gone.

        While these stay, no eviction of borrowers makes another one guaranteed.
        """
        if team.budget.problems or not team.guaranteed_mib:
            return set()
        tally, freed, covered = self._tally(team), dict[str, int](), set[str]()
        for unit, uids in sorted(self._units(team), key=lambda unit: unit[0].seniority):
            if (uid := next(iter(uids))) in tally.guaranteed or unit.leaving:
                continue
            if _fits(team, unit, tally.counted[uid], freed):
                covered.update(uids)
            else:
                _add(freed, team.guarantee.weigh(unit.charges))
        return covered

    def is_guaranteed(self, uid: str, holding: Holding) -> bool:
        return uid in self.guaranteed_of(self._teams.of(holding.namespace))

    def _with_guarantee(self, waiting: Waiting) -> Team | None:
        if not self._teams.configured:
            return None
        team = self._teams.of(waiting.pod.needs.namespace)
        return team if team.guaranteed_mib and not team.budget.problems else None

    def _ahead_of(self, team: Team, waiting: Waiting) -> _Pooled:
        priority, uid = waiting.pod.priority, waiting.uid
        if (gang := self._queue.gang_of(uid)) and (held := self._held_by(gang.member.key)):
            counted = dict(self._tally(team).counted[next(iter(held))])
            _add(counted, team.guarantee.weigh(total(each.charges for each in held.values())))
            return counted
        if self._teams.holding(self._snapshot.nominees.get(uid, ""), uid):
            return self._tally(team).counted[uid]
        known = self._by_priority.get(team)
        if not known or known[0] != self._as_of(team):
            known = self._by_priority[team] = self._as_of(team), {}
        if priority not in known[1]:
            known[1][priority] = self._ahead_of_new(team, priority)
        counted = dict(known[1][priority])
        if gang and gang.resumes and (group := self._queue.group_of(uid)):  # It counted itself.
            _add(counted, {pool: -mib for pool, mib in self._demand(team, group).items()})
        return counted

    def _ahead_of_new(self, team: Team, priority: int) -> _Pooled:
        """Of a unit that holds nothing yet. All of one priority share the answer."""
        running = [charges for p, charges in team.staying.items() if p >= priority]
        counted = team.guarantee.weigh(total([*running, *self._raised(team, priority)]))
        for _, demand in self._demand_above(team, priority):
            _add(counted, demand)
        for group in self._replacements(team).values():
            if group.first.pod.priority >= priority:
                _add(counted, self._demand(team, group))
        return counted

    def _raised(self, team: Team, priority: int) -> Iterator[Charges]:
        """Of the pods that are below this priority, in a gang that is not."""
        gangs = self._snapshot.gangs
        for key in gangs.uneven:
            held = {uid: h for uid, h in self._held_by(key).items() if h.team == team.name}
            member = next((each.gang for each in held.values()), None)
            if member and gangs.priority(member) >= priority:
                for each in map(held.__getitem__, held.keys() & gangs.core(member).keys()):
                    if -each.negated_priority < priority and not each.leaving:
                        yield each.charges

    def _held_by(self, key: str) -> dict[str, Holding]:
        """By the running members of a gang."""
        running = self._snapshot.gangs.running(key)
        return {uid: found for uid, at, _ in running if (found := self._teams.holding(at, uid))}

    def _demand_above(self, team: Team, priority: int) -> Iterator[tuple[int, _Pooled]]:
        """Replacements are left out: they count where the rest of their gang does."""
        for group in self._queue.groups_in(team.budget.namespaces):
            if group.first.pod.priority > priority and not (group.gang and group.gang.resumes):
                yield group.first.pod.priority, self._demand(team, group)

    def _replacements(self, team: Team) -> dict[str, Group]:
        """By the key of their gang."""
        groups = self._queue.groups_in(team.budget.namespaces)
        return {each.gang.member.key: each for each in groups if each.gang and each.gang.resumes}

    def _demand(self, team: Team, group: Group) -> _Pooled:
        """A waiting unit counts in every pool in which it could run. A preemptor holds already."""
        demand, units = dict[str, int](), 1 if group.gang else len(group.pods)
        if not is_preempting(self._snapshot, group.first.uid):
            for kind, charge in self.reach(group.first).items():
                for pool, mib in team.guarantee.weigh({kind: charge * units}).items():
                    demand[pool] = min(mib, demand.get(pool, mib))
        return demand

    def _as_of(self, team: Team) -> Hashable:
        return team.version, self._snapshot.resized_last, self._snapshot.gangs.terms_as_of

    def _tally(self, team: Team) -> _Tally:
        if (tally := self._tallies.get(team)) and tally.as_of == self._as_of(team):
            return tally
        tally = self._tallies[team] = _Tally(self._as_of(team), {}, {}, set())
        units = sorted(self._units(team), key=lambda unit: unit[0].seniority)
        lowest = -units[-1][0].negated_priority if units else 0
        waiting = sorted(self._demand_above(team, lowest), key=itemgetter(0))
        counted, replacements = dict[str, int](), self._replacements(team)
        for holding, uids in units:
            while waiting and waiting[-1][0] > -holding.negated_priority:
                _add(counted, waiting.pop()[1])
            ahead, own = counted.copy(), team.guarantee.weigh(holding.charges)
            for uid in uids:
                tally.counted[uid], tally.units[uid] = ahead, holding
            if not holding.is_idle and team.guarantee.overfilled(ahead, own) is None:
                tally.guaranteed.update(uids)
            if not holding.leaving:
                _add(counted, own)
            if holding.gang and (group := replacements.pop(holding.gang.key, None)):
                _add(counted, self._demand(team, group))
        return tally

    def _units(self, team: Team) -> Iterator[tuple[Holding, Iterable[str]]]:
        """Each with the UIDs of its pods."""
        gangs, members = self._snapshot.gangs, defaultdict[str, dict[str, Holding]](dict)
        for (_, uid), holding in team.holdings.items():
            if holding.gang and (uid in gangs.core(holding.gang) or self._queue.gang_of(uid)):
                members[holding.gang.key][uid] = holding
            else:
                yield holding, (uid,)
        for held in members.values():
            unit = merged(list(held.values()))
            assert unit.gang
            priority = int(max(-unit.negated_priority, gangs.priority(unit.gang)))
            yield unit._replace(negated_priority=-priority), held


def _fits(team: Team, unit: Holding, counted: _Pooled, freed: _Pooled) -> bool:
    """Whether the guarantee holds the unit, once so much of what is ahead of it has gone."""
    left = {pool: mib - freed.get(pool, 0) for pool, mib in counted.items()}
    return not unit.is_idle and team.guarantee.passed(left, unit.charges) is None


def _add(counted: _Pooled, more: Mapping[str, int]) -> None:
    for pool, mib in more.items():
        counted[pool] = counted.get(pool, 0) + mib
