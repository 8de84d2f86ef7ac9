"""Deciding for pods that have not arrived yet. Most are like one that came shortly before."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress

from gpuslice_core.model.booking import booking_for
from gpuslice_core.model.entries import Waiting
from gpuslice_core.placement.cards import Effort
from gpuslice_core.placement.cluster import Cluster
from gpuslice_core.placement.line import Group
from gpuslice_core.placement.place import Placement, Unfinished, place
from gpuslice_core.placement.policies import Policies

_EXPECTED = 16  # Each costs an idle allocator one decision for each pod that it places.
_FEW_TRIES = 100

_Likeness = tuple[bytes, str]


class Prepared:
    """A place for one more of each of the pods that were placed last. Nothing is booked."""

    def __init__(self, cluster: Cluster, policies: Policies) -> None:
        self._cluster, self._policies = cluster, policies
        self._recent: OrderedDict[_Likeness, Waiting] = OrderedDict()
        self._places: dict[_Likeness, Placement] = {}

    def void(self) -> None:
        """Call after any change to the cluster."""
        self._places.clear()

    def expect_more(self, group: Group) -> None:
        self._recent[likeness := _likeness(group)] = group.first
        self._recent.move_to_end(likeness)
        if len(self._recent) > _EXPECTED:
            self._recent.popitem(last=False)

    def prepare(self) -> Iterator[None]:
        """One decision in each step, the likeliest first. The cluster may change between steps."""
        for likeness, model in reversed(list(self._recent.items())):
            if self._cluster.earmarked:  # Then the place depends on the pod's rank, too.
                return
            if likeness in self._places:
                continue
            effort = Effort()
            with suppress(Unfinished):
                policy = self._policies.of(model.pod.needs)
                if found := place(self._cluster, model, policy, set(), effort):
                    self._places[likeness] = found
            # A search that failed or was long is too costly to repeat after every pod.
            if likeness not in self._places or effort.tries > _FEW_TRIES:
                self._recent.pop(likeness, None)
            yield

    def place_for(self, group: Group) -> Placement | None:
        if not (found := self._places.get(_likeness(group))):
            return None
        waiting = group.first
        booking = booking_for(waiting.pod, found.booking.assignment)
        return Placement(waiting.uid, found.node, booking)


def _likeness(group: Group) -> _Likeness:
    """A pod is kept away from others of its owner."""
    return group.key, group.first.pod.owner
