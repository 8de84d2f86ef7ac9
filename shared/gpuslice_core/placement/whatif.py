"""Clusters and pods as they might be, to try the real placement code on."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.node import Node
from gpuslice_core.model.pod import Pod
from gpuslice_core.placement.cards import Effort
from gpuslice_core.placement.cluster import Cluster, Host
from gpuslice_core.placement.fixes import fixed, fixes
from gpuslice_core.placement.obstacles import candidates
from gpuslice_core.placement.place import Placement, place_at_leisure, place_on
from gpuslice_core.placement.policies import Binpack


def fit(cluster: Cluster, pod: Pod) -> Placement | None:
    """Any place. No policy changes whether there is one."""
    return place_at_leisure(cluster, Waiting(pod, 0), Binpack(cluster))


@contextmanager
def supposing(cluster: Cluster, entries: Mapping[str, NodeEntry]) -> Iterator[None]:
    """These nodes are so inside the block, and as they were afterwards."""
    hosts = {name: cluster.hosts.get(name) for name in entries}
    for name, entry in entries.items():
        cluster.put(name, entry)
    yield
    for name, host in hosts.items():
        cluster.put(name, NodeEntry("", host.node, host.bookings) if host else None)


def fits_on(cluster: Cluster, name: str, entry: NodeEntry, pod: Pod) -> bool:
    """On this node, if it were so."""
    with supposing(cluster, {name: entry}):
        host, policy = cluster.hosts[name], Binpack(cluster)
        return bool(
            not pod.needs.problem
            and candidates(cluster, pod.needs)[host.at]
            and place_on(host, Waiting(pod, 0), policy, set(), Effort())
        )


def without(host: Host, uids: Collection[str]) -> NodeEntry:
    """Once these pods have left the node."""
    return NodeEntry("", host.node, {u: b for u, b in host.bookings.items() if u not in uids})


def twin(node: Node, name: str) -> Node:
    """A new node like this one, which has a name and cards of its own."""
    cards = tuple(replace(card, uuid=f"{name}/{card.index}", outside_mib=0) for card in node.cards)
    labels = node.labels | {"kubernetes.io/hostname": name}
    return replace(node, labels=labels, cards=cards, cordoned=())


def fits_on_a_twin(cluster: Cluster, host: Host, pod: Pod) -> bool:
    name = f"{host.name}/twin"
    return fits_on(cluster, name, NodeEntry("", twin(host.node, name), {}), pod)


def emptied(cluster: Cluster) -> Cluster:
    """All pods have left, but those that belong to their node."""
    return _copy(
        cluster,
        lambda host: NodeEntry(
            "",
            host.node,
            {uid: booking for uid, booking in host.bookings.items() if booking.resident},
        ),
    )


def reopened(cluster: Cluster) -> Cluster:
    """With every fix made."""
    return _copy(cluster, lambda host: fixed(host, fixes(host)))


def _copy(cluster: Cluster, entry_for: Callable[[Host], NodeEntry]) -> Cluster:
    copy = Cluster()
    copy.namespaces = cluster.namespaces
    for name, host in cluster.hosts.items():
        copy.put(name, entry_for(host))
    return copy
