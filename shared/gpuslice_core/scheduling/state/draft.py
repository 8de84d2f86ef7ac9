"""A what-if of many steps, such as placing a gang. An overlay is cheaper for a single step."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Mapping

from gpuslice_core.model.booking import Booking, Placed
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.scheduling.state.snapshot import Snapshot, tally
from gpuslice_core.scheduling.state.view import Argument, Column, Rule


class Draft(Snapshot):
    """Its bookings and nominations may be changed, and its base stays as it is.

    It holds until its base changes. Its Nodes, `teams` and `gangs` remain those of the base.
    """

    def __init__(self, base: Snapshot) -> None:
        vars(self).update(vars(base))
        self._base = base
        self.nodes, self.by_position = base.nodes.copy(), base.by_position.copy()
        self.free, self.capacity = base.free.copy(), base.capacity.copy()
        self.nominees, self.with_nominations = base.nominees.copy(), base.with_nominations.copy()
        self.anti_affinity, self.priorities = base.anti_affinity.copy(), base.priorities.copy()
        self.changed, self.moves = base.changed.copy(), base.moves.copy()
        self._holders, self._columns = defaultdict(dict), OrderedDict()

    def put(self, name: str, entry: NodeEntry | None) -> None:
        self._put(name, entry)

    def book(self, name: str, uid: str, booking: Booking) -> None:
        """The booking takes the place of the pod's nomination."""
        if nominated := self.nominees.get(uid):
            self.put(nominated, self.nodes[nominated].nominating(uid, None))
        self.put(name, self.nodes[name].entry(adding={uid: booking}))

    def holders(self, mark: Hashable) -> Mapping[int, int]:
        return self._holders[mark] if mark in self._holders else self._base.holders(mark)

    def column(self, rule: Rule[Argument], argument: Argument, *, of_pods: bool = False) -> Column:
        if not of_pods:
            return self._base.column(rule, argument)
        if (rule, argument) not in self._columns:
            self._columns[rule, argument] = self._base.column(rule, argument, of_pods=True).copy()
        return super().column(rule, argument, of_pods=True)

    def _hold(self, mark: Hashable, at: int, change: int) -> None:
        if mark not in self._holders:
            self._holders[mark] = dict(self._base.holders(mark))
        tally(self._holders[mark], at, change)

    def _count_member(self, key: str, member: Placed, change: int) -> None:
        pass
