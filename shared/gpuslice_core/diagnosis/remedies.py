"""Changes to the cluster that would get a pod placed. Each is tried before it is offered."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TypeVar

from gpuslice_core.diagnosis.fixes import Fix, fixed, fixes
from gpuslice_core.diagnosis.whatif import fits_on
from gpuslice_core.model.booking import Booking
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.text import some_of
from gpuslice_core.scheduling.filter.domains import domains
from gpuslice_core.scheduling.filter.pod_affinity import repelling
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.snapshot import Snapshot

_Step = TypeVar("_Step")


def for_limit(pod: Pod, is_too_large: bool) -> list[str]:
    """For a unit that its team's limit holds. One that `is_too_large` passes the limit alone."""
    raising = f"Have the limit raised: gpuslice teams set {pod.needs.namespace} --limit ..."
    return [raising] if is_too_large else ["End other pods of the team.", raising]


def departures(
    snapshot: Snapshot, pod: Pod, infos: Iterable[NodeInfo], leaving: Collection[str]
) -> str:
    """Names the node that takes the least important departures, and then the fewest.

    `leaving` are the UIDs of the pods that are about to leave anyway.
    """
    options = []
    for info in infos:
        if found := _departures_for(snapshot, info, pod, leaving):
            who = sorted(_named(booking, uid in leaving) for uid, booking in found.items())
            staying = [_importance(b) for uid, b in found.items() if uid not in leaving]
            options.append((max(staying, default=()), len(staying), info.name, who))
    if not options:
        return ""
    *_, node, who = min(options)
    return f"It fits on {node} once {some_of(who)} {'has' if len(who) == 1 else 'have'} left."


def prospect(info: NodeInfo, leaving: Collection[str]) -> tuple[object, ...]:
    """Orders nodes for `departures`: by how little it would cost to clear a card, then any pod."""
    by_card = defaultdict[str, list[tuple[int, bool, bool]]](list)
    for booking in info.bookings.values():
        for uuid in booking.cards:
            by_card[uuid].append(_importance(booking))
    cards = by_card.values()
    cheapest = min(map(max, cards), default=()), min(map(min, cards), default=())
    return info.bookings.keys().isdisjoint(leaving), *cheapest


def _named(booking: Booking, is_leaving: bool) -> str:
    if is_leaving:
        return f"{booking.pod} (terminating)"
    return f"{booking.pod} (in a gang)" if booking.gang else booking.pod


def _importance(booking: Booking) -> tuple[int, bool, bool]:
    """A Job ends by itself, and a Deployment never does. A gang's member leaves only with all."""
    return booking.priority, bool(booking.workload) and not booking.gang, bool(booking.gang)


def _departures_for(
    snapshot: Snapshot, info: NodeInfo, pod: Pod, leaving: Collection[str]
) -> dict[str, Booking]:
    afar = _repelling_from_afar(snapshot, info, pod)
    elsewhere = {name: snapshot.nodes[name].entry(without=uids) for name, uids in afar.items()}

    def enough(uids: list[str]) -> bool:
        return fits_on(snapshot, info.name, elsewhere | {info.name: info.entry(without=uids)}, pod)

    own = {uid: booking for uid, booking in info.bookings.items() if not booking.resident}
    # Important pods are spared first. Sparing small ones next leaves few large ones.
    sizes = {uid: sum(c.memory_mib for c in booking.cards.values()) for uid, booking in own.items()}
    order = sorted(
        own, key=lambda uid: (uid not in leaving, _importance(own[uid]), -sizes[uid]), reverse=True
    )
    if not enough(order):
        return {}
    needed = {uid: own[uid] for uid in _needed(order, enough)}
    return needed | {uid: booking for each in afar.values() for uid, booking in each.items()}


def _repelling_from_afar(
    snapshot: Snapshot, info: NodeInfo, pod: Pod
) -> dict[str, dict[str, Booking]]:
    """By node, the pods elsewhere whose anti-affinity keeps this one off `info`."""
    found = defaultdict[str, dict[str, Booking]](dict)
    for term in repelling(snapshot, pod):
        domain = domains(snapshot, term.topology_key)
        for at in snapshot.holders(term).keys() - {info.at}:
            other, near = snapshot.by_position[at], domain[at] == domain[info.at] > 0
            for uid, booking in other.bookings.items() if near else ():
                if term in booking.anti_affinity and not booking.resident:
                    found[other.name][uid] = booking
    return found


def reopening(snapshot: Snapshot, infos: Iterable[NodeInfo], pod: Pod) -> str:
    """Names the node on which the least must be fixed for the pod to fit."""
    options = []
    for info in infos:
        enough = partial(_fits_once_fixed, snapshot, info, pod)
        if not enough(every := list(fixes(info))):
            continue
        needed = _needed(sorted(every, key=lambda fix: fix.is_easy), enough)
        verb = "Reopen" if any(fix.reopens for fix in needed) else "Make room on"
        steps = ", and ".join(fix.step for fix in every if fix in needed)
        options.append((effort(needed), info.name, f"{verb} node {info.name}: {steps}."))
    return min(options)[2] if options else ""


def _fits_once_fixed(snapshot: Snapshot, info: NodeInfo, pod: Pod, made: list[Fix]) -> bool:
    return fits_on(snapshot, info.name, {info.name: fixed(info, made)}, pod)


def _needed(steps: list[_Step], enough: Callable[[list[_Step]], bool]) -> list[_Step]:
    """Goes through the steps in order, and drops each that the rest can do without."""
    needed = steps
    for step in steps:
        if enough(fewer := [other for other in needed if other != step]):
            needed = fewer
    return needed


def effort(made: Iterable[Fix]) -> tuple[int, int]:
    """How many fixes are hard, and how many there are."""
    easy = [fix.is_easy for fix in made]
    return easy.count(False), len(easy)
