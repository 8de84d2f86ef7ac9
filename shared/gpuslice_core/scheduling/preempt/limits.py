"""Limits on nominations against starvation. At a limit, a nominee of a lower rank gives way."""

from collections.abc import Hashable, Iterable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from gpuslice_core.model.booking import Placed
from gpuslice_core.model.entries import Waiting
from gpuslice_core.scheduling.filter.resources import roomy
from gpuslice_core.scheduling.preempt.draining import fitter_for
from gpuslice_core.scheduling.preempt.nominees import Nominee, Nominees
from gpuslice_core.scheduling.queue.queue import Group, Queue
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.table import Mask

_MOST_NOMINEES = 32  # Each is reviewed every second.
_NODES_PER_HARD = 10  # Room that is kept lies idle.
_SOFT_RIVALS = 3  # So many more may wait for the same nodes.


class Limits:
    def __init__(self, snapshot: Snapshot, queue: Queue, nominees: Nominees) -> None:
        self._snapshot, self._queue = snapshot, queue
        self._nominees, self._hard = nominees.starving, nominees.hard
        self._usable = WeakKeyDictionary[Group, tuple[Hashable, Mask]]()

    def could_use(self, waiting: Waiting, nodes: Iterable[str]) -> bool:
        """Whether a pod of its unit might fit on one of these nodes, once that has drained."""
        usable, infos = self._usable_by(waiting), self._snapshot.nodes
        return any(usable[infos[name].at] for name in nodes)

    def may_nominate(self, waiting: Waiting) -> bool:
        last = self._last_nominee(waiting)
        return not last or waiting.rank < last.rank

    def may_harden(self, waiting: Waiting) -> bool:
        last = self._last_hard_rival(waiting)
        return not last or waiting.rank < last.rank

    def displaced(self, waiting: Waiting, places: Sequence[Placed]) -> list[Nominee]:
        """Those behind the unit that wait for the same cards."""
        cards = {(each.node, uuid) for each in places for uuid in each.booking.cards}
        return [
            each
            for each in self._nominees()
            if each.uid != waiting.uid
            and each.rank > waiting.rank
            and any((k.node, c) in cards for k in each.places for c in k.nomination.booking.cards)
        ]

    def too_many(self, waiting: Waiting) -> list[Nominee]:
        """Once this unit is nominated too."""
        last = self._last_nominee(waiting)
        return [last] if last and last.rank > waiting.rank else []

    def to_soften(self, waiting: Waiting, lifted: list[Nominee]) -> Nominee | None:
        """For a unit whose nomination is about to harden."""
        if any(each.nomination.state.is_hard for each in lifted):
            return None
        last = self._last_hard_rival(waiting)
        return last if last and last.rank > waiting.rank else None

    def _last_nominee(self, waiting: Waiting) -> Nominee | None:
        """The one that would have to give way, if either limit is reached."""
        nominees = self._nominees()
        is_full = len(nominees) >= _MOST_NOMINEES and waiting.uid not in self._snapshot.nominees
        if is_full and waiting.rank > nominees[-1].rank:
            return nominees[-1]
        return self._last_rival(waiting, nominees, _SOFT_RIVALS) or (
            nominees[-1] if is_full else None
        )

    def _last_hard_rival(self, waiting: Waiting) -> Nominee | None:
        return self._last_rival(waiting, self._hard(), 0)

    def _last_rival(self, waiting: Waiting, among: list[Nominee], spare: int) -> Nominee | None:
        """Of those that wait for room which the unit could use, the one that reaches the limit.

        A gang counts once for each of its nodes. A guaranteed unit is exempt: on a cluster of its
        own, its team could keep that room idle too.
        """
        if not waiting.rank.borrowed:
            return None
        nodes = self._snapshot.nodes
        left = max(1, len(nodes) // _NODES_PER_HARD) + spare
        usable = self._usable_by(waiting)
        for each in among:
            if each.uid != waiting.uid:
                left -= len({k.node for k in each.places if usable[nodes[k.node].at]})
                if left <= 0:
                    return each
        return None

    def _usable_by(self, waiting: Waiting) -> Mask:
        snapshot, group = self._snapshot, self._queue.group_of(waiting.uid)
        usable = np.zeros(len(snapshot.vacant), np.bool_)
        if not group:
            return usable
        as_of = snapshot.resized_last, group.gang
        if (known := self._usable.get(group)) is None or known[0] != as_of:
            for each in group.samples:
                fitter = fitter_for(snapshot, each)
                usable |= fitter.passing(fitter.by_node) & roomy(snapshot.capacity, each.pod.needs)
            known = self._usable[group] = as_of, usable
        return known[1]
