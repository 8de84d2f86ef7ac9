"""Clusters and pods as they might be, to try the real placement code on."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from gpuslice_core.diagnosis.fixes import fixed, fixes
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.node import Node
from gpuslice_core.model.plan import Placement
from gpuslice_core.model.pod import Pod
from gpuslice_core.scheduling.filter.card_search import CardSearch
from gpuslice_core.scheduling.filter.fit import Fitter, fit
from gpuslice_core.scheduling.gang.assembly import assemble
from gpuslice_core.scheduling.queue.gang_room import GangRoom, past_limit
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.score.policies import Binpack
from gpuslice_core.scheduling.score.ranking import place
from gpuslice_core.scheduling.state.draft import Draft
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.overlay import Overlay
from gpuslice_core.scheduling.state.pools import total
from gpuslice_core.scheduling.state.snapshot import Snapshot


def anywhere(snapshot: Snapshot, pod: Pod, search: CardSearch | None = None) -> Placement | None:
    """Some place for the pod. Which policy looks for it does not change whether there is one."""
    return place(snapshot, Fitter(snapshot, Waiting(pod), search), Binpack(snapshot))


def anywhere_without(snapshot: Snapshot, pod: Pod, gone: Mapping[str, str]) -> Placement | None:
    """`anywhere`, once these pods have left. They are given as the node of each UID."""
    draft, teams = Draft(snapshot), snapshot.teams
    for node in snapshot.nodes.keys() & gone.values():
        draft.put(node, snapshot.nodes[node].entry(without=gone))
    # A draft shares its base's teams, so the pod is credited with what its teammates give back.
    held = filter(None, (teams.holding(node, uid) for uid, node in gone.items()))
    freed = total(each.charges for each in held if each.team == teams.name_of(pod.ref.namespace))
    waiting = Waiting(pod, beside=[(kind, -mib) for kind, mib in freed.items()])
    return place(draft, Fitter(draft, waiting), Binpack(draft))


def gang_fits(snapshot: Snapshot, gang: Muster) -> bool:
    if gang.problem or past_limit(snapshot, gang):
        return False
    assembly = assemble(snapshot, GangRoom(snapshot, gang))
    return bool(assembly and not assembly.next_member)


def fits_on(snapshot: Snapshot, name: str, entries: Mapping[str, NodeEntry], pod: Pod) -> bool:
    """On the named node, if these nodes were so."""
    return not isinstance(fit(Waiting(pod), name, Overlay(snapshot, entries)), str)


def twin(node: Node, name: str) -> Node:
    """A new node like this one, which has a name and cards of its own."""
    cards = tuple(replace(card, uuid=f"{card.uuid}/{name}", outside_mib=0) for card in node.cards)
    labels = node.labels | {"kubernetes.io/hostname": name}
    return replace(node, labels=labels, cards=cards, cordoned=())


def fits_on_a_twin(snapshot: Snapshot, info: NodeInfo, pod: Pod) -> bool:
    name = f"{info.name}/twin"
    return fits_on(snapshot, name, {name: NodeEntry(twin(info.node, name))}, pod)


def emptied(snapshot: Snapshot) -> Snapshot:
    """All pods have left, but those that belong to their node."""
    return _copy(snapshot, NodeInfo.drained)


def reopened(snapshot: Snapshot) -> Snapshot:
    """With every fix made."""
    return _copy(snapshot, lambda info: fixed(info, fixes(info)))


def _copy(snapshot: Snapshot, entry_for: Callable[[NodeInfo], NodeEntry]) -> Snapshot:
    copy = Snapshot(snapshot.catalog)
    for name, info in snapshot.nodes.items():
        copy.put(name, entry_for(info))
    return copy
