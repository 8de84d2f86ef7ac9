"""The queue as the page lists it: in order, and with each gang as one unit."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from gpuslice.survey.queue import QueueView
from gpuslice.survey.views import WaitingView, standing
from gpuslice_core.model.entries import Waiting
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.queue.order import Position

Key = tuple[str, str]  # A namespace, and a name in it.


class Unit(Struct):
    """A pod, or a gang as its lead stands for it."""

    namespace: str
    name: str
    pods: list[str]  # The lead is the first.
    requests: list[str]
    reason: str
    priority: int
    created: int
    nominated: list[str]  # Nodes.
    size: int = 0  # Of a gang.
    standing: str = ""  # Where teams are set up.
    place: int = 0  # From 1. An incomplete gang has none, nor has a gated or faulty pod.


def units(
    view: QueueView, waiting: Mapping[Key, WaitingView], nominated: Mapping[Key, str]
) -> list[Unit]:
    """Those that have a place in the queue come first."""

    def unit_of(keys: Sequence[Key]) -> Unit:
        lead, nodes = waiting[keys[0]], {nominated[key] for key in keys if key in nominated}
        about = lead.requests, lead.reason, lead.priority, lead.created
        return Unit(lead.namespace, lead.name, [name for _, name in keys], *about, sorted(nodes))

    placed, unplaced, seen = list[Unit](), list[Unit](), set[Key]()
    for position, pods, gang in sorted(_turns(view, nominated), key=lambda turn: turn[0]):
        # A pod may have been bound while the queue's tables were being listed.
        if not (keys := [key for key in map(_key, pods) if key in waiting]):
            continue
        seen.update(keys)
        unit = unit_of(keys)
        if gang:
            unit.name, unit.size = gang.member.name, max(gang.size, 1)
        if gang and gang.problem:
            unit.reason = gang.problem
            unplaced.append(unit)
        else:
            placed.append(unit)
            unit.place = len(placed)
            if view.snapshot.teams.configured:
                unit.standing = standing(not position.borrowed)
    return [*placed, *unplaced, *(unit_of([key]) for key in waiting if key not in seen)]


def _turns(
    view: QueueView, nominated: Mapping[Key, str]
) -> Iterator[tuple[Position, list[Waiting], Muster | None]]:
    """Each unit's position, its pods and its gang.

    Only the ledger knows the order within one second. Here nominees go first, since room is kept
    for the foremost.
    """
    as_seen = sorted(view.queue, key=lambda each: _key(each) not in nominated)
    arrivals = {each.uid: number for number, each in enumerate(as_seen)}
    for group in view.queue.ready:
        first = view.order.position(group.first)
        if gang := group.gang:
            members = sorted(group.pods, key=lambda each: each is not gang.lead)
            yield first._replace(arrival=arrivals[gang.lead.uid]), members, gang
            continue
        for each in group.pods:
            yield first._replace(created=each.pod.created, arrival=arrivals[each.uid]), [each], None


def _key(waiting: Waiting) -> Key:
    return waiting.pod.ref.namespace, waiting.pod.ref.name
