"""Which of our pods to create and delete, and in which order.

Their names follow from nodes and pools, so two replicas that agree create none twice.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

from gpuslice.scaler import manifests
from gpuslice.scaler.manifests import GUARD, MARKER, PLACEHOLDER, POOL, ROLE, Manifest
from gpuslice_core.diagnosis.node_templates import is_departing
from gpuslice_core.model.node_pool import NodePool
from gpuslice_core.model.objects import PodObject, PodRef
from gpuslice_core.scheduling.state.snapshot import Snapshot

_RETRY_SECONDS = 60  # A kubelet that has refused a pod will probably refuse the next.


class Changes(NamedTuple):
    """To be made in this order. In any other, an autoscaler could be asked for too many nodes."""

    withdrawn: list[PodRef]  # Pending placeholders.
    posted: list[Manifest]  # Guards and markers.
    relieved: list[PodRef]  # Pods on nodes.
    asked: list[Manifest]  # Placeholders.


def roles(
    snapshot: Snapshot, counted_on: Collection[str], growing: Sequence[NodePool]
) -> dict[str, str]:
    """The pod that each node should have, if any."""
    found = {}
    for name, info in snapshot.nodes.items():
        if name in counted_on or any(b.requests and not b.resident for b in info.bookings.values()):
            found[name] = GUARD
        elif any(p.selects(info.node.labels) for p in growing) and not is_departing(info.node):
            found[name] = MARKER
    return found


def pending(pods: Collection[PodObject], nodes: Collection[str]) -> dict[str, list[PodObject]]:
    """By pool. One on a node that we have yet to see still stands for that node."""
    found: dict[str, list[PodObject]] = {}
    for pod in sorted(pods, key=lambda pod: (not pod.spec.node_name, pod.metadata.name)):
        labels = pod.metadata.labels
        if labels[ROLE] == PLACEHOLDER and pod.spec.node_name not in nodes and not pod.finished:
            found.setdefault(labels.get(POOL, ""), []).append(pod)
    return found


def changes(
    pods: Collection[PodObject],
    snapshot: Snapshot,
    counted_on: Collection[str],
    wanted: Mapping[str, int],
    pools: Sequence[NodePool],
    image: str,
    now: float,
) -> Changes:
    """`pods` are ours, and `wanted` is the number of placeholders of each pool."""
    growing = [pool for pool in pools if wanted.get(pool.name)]
    posts = {
        manifests.name_on(node, role): (node, role)
        for node, role in roles(snapshot, counted_on, growing).items()
    }
    taken, waiting = {pod.metadata.name for pod in pods}, pending(pods, snapshot.nodes)
    found = Changes([], [], [], [])
    for pool, own in waiting.items():
        found.withdrawn.extend(pod.ref for pod in own[wanted.get(pool, 0) :])
    found.posted.extend(manifests.on_node(*posts[name], image) for name in posts.keys() - taken)
    still_waiting = {pod.ref for own in waiting.values() for pod in own}
    for pod in (each for each in pods if each.ref not in still_waiting):
        created = pod.metadata.creation_timestamp
        is_due = pod.finished and created and now - created.timestamp() > _RETRY_SECONDS
        if is_due or pod.metadata.name not in posts:
            found.relieved.append(pod.ref)
    for each in growing:
        names = (manifests.placeholder_name(each.name, number) for number in count())
        lacking = max(wanted[each.name] - len(waiting.get(each.name, ())), 0)
        free = islice((name for name in names if name not in taken), lacking)
        found.asked.extend(manifests.placeholder(name, each, image) for name in free)
    return found
