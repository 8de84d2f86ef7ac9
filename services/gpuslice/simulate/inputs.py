"""The nodes with what stays on them, and the pods to place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuslice.local import nodes as local_nodes
from gpuslice.local.manifests import Manifest
from gpuslice.simulate import pod_files, running
from gpuslice.simulate.pod_files import Listed
from gpuslice.simulate.running import Running
from gpuslice_core.admission import Rules, mutate
from gpuslice_core.dialects import DIALECTS
from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.booking import booking_for
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.gang import Succeeded
from gpuslice_core.model.lane import kube_lane_features
from gpuslice_core.model.node import Node, read_node
from gpuslice_core.model.objects import NodeObject, PodRef
from gpuslice_core.model.pod import Pod, read_pod, read_success
from gpuslice_core.model.selectors import GPU_TOLERATION
from gpuslice_core.model.text import counted, plain

_MAX_WEIGHT = 100  # Kubernetes' own, for a preference.


@dataclass
class Inputs:
    nodes: dict[str, NodeEntry]
    pods: list[Pod]
    succeeded: dict[str, Succeeded] = field(default_factory=dict)  # Gangs' members that are done.
    # Of the pods that ran with cards: how many stay, and which are among `pods`.
    kept: int = 0
    placed_again: list[PodRef] = field(default_factory=list)


def node_of(manifest: Manifest) -> Node:
    return read_node(msgspec.convert(manifest, NodeObject))


def read_nodes(described: Sequence[str], warn: Callable[[str], None]) -> dict[str, Node]:
    manifests = local_nodes.describe(described, warn)
    nodes = {each["metadata"]["name"]: node_of(each) for each in manifests}
    if not any(node.cards for node in nodes.values()):
        raise InputError("--nodes describes no card.")
    return nodes


def read(
    nodes: Sequence[str],
    pods: Sequence[Path],
    unit_mib: int,
    warn: Callable[[str], None],
    keep_running: bool = False,
) -> Inputs:
    """A bound pod without a card stays where it is. One with cards stays only if asked."""
    inputs = Inputs({name: NodeEntry(node) for name, node in read_nodes(nodes, warn).items()}, [])
    rules = Rules(tuple(DIALECTS), unit_mib, tolerations=(GPU_TOLERATION,))
    to_place, elsewhere = list[tuple[Listed, Pod]](), 0
    for number, listed in enumerate(pod_files.read(pods, warn)):
        if listed.pod.finished or listed.pod.terminating:
            if success := read_success(listed.pod):
                inputs.succeeded[f"done {number}"] = success
            continue
        pod, node = _admitted(listed, rules, warn), listed.pod.spec.node_name
        if pod.needs.requests or not node:
            to_place += [(listed, pod)] * listed.copies
        elif entry := inputs.nodes.get(node):
            entry.bookings |= {f"{number} {n}": booking_for(pod, {}) for n in range(listed.copies)}
        else:
            elsewhere += listed.copies
    if elsewhere:
        warn(f"Left out: {counted(elsewhere, 'pod')} without a card, on nodes that --nodes lacks.")
    running.forget_outside_use(inputs.nodes, (listed.pod for listed, _ in to_place))
    if keep_running:
        to_place = _less_the_kept(inputs, to_place)
    inputs.pods = [pod for _, pod in to_place]
    inputs.placed_again = [pod.ref for listed, pod in to_place if listed.pod.spec.node_name]
    if not (inputs.pods or inputs.kept):
        raise InputError("--pods holds no pod to place.")
    _tell_unjudged(to_place, warn)
    return inputs


def _admitted(listed: Listed, rules: Rules, warn: Callable[[str], None]) -> Pod:
    """As the webhook would leave it, if it were created now."""
    spec = replace(listed.pod.spec, node_name="", scheduler_name=names.KUBE_LANE)
    new = replace(listed.pod, spec=spec)
    try:
        if not spec.containers:
            raise InputError("It has no container.")
        try:
            pod = read_pod(mutate(new, rules)[0])
        except InputError as error:
            if not new.metadata.uid:
                raise
            # It is from a cluster, where the user cannot mend it, so it must not stop the run.
            warn(plain(f"{listed.place}: {error}"))
            pod = read_pod(new)
            pod = replace(pod, needs=replace(pod.needs, problem=str(error)))
        weights = [each.weight for each in pod.needs.rules.preferred]
        weights += (each.weight for each in pod.needs.pod_rules.preferred)
        if any(abs(weight) > _MAX_WEIGHT for weight in weights):
            raise InputError(f"A preference's weight passes the limit of {_MAX_WEIGHT}.")
    except InputError as error:
        raise InputError(plain(f"{listed.place}: {error}")) from None
    # In the stream lane, which holds gangs back, a member without a card is one like any other.
    return replace(pod, gang=replace(pod.gang, outsider=False)) if pod.gang else pod


def _less_the_kept(inputs: Inputs, pods: list[tuple[Listed, Pod]]) -> list[tuple[Listed, Pod]]:
    """Running pods that cannot stay go first: they had their cards before the others."""
    bound = [each for each in pods if each[0].pod.spec.node_name]
    homeless = running.keep(inputs.nodes, [Running(listed.pod, pod) for listed, pod in bound])
    inputs.kept = len(bound) - len(homeless)
    waiting = [each for each in pods if not each[0].pod.spec.node_name]
    return [bound[at] for at in sorted(homeless)] + waiting


def _tell_unjudged(pods: list[tuple[Listed, Pod]], warn: Callable[[str], None]) -> None:
    if count := sum(bool(pod.claims or kube_lane_features(given.pod.spec)) for given, pod in pods):
        warn(f"Volumes, and what needs the kube lane, are not judged, for {counted(count, 'pod')}.")
    if count := sum(bool(pod.gang and pod.gang.group) for _, pod in pods):
        warn(f"Placed singly: {counted(count, 'pod')} whose gang's size is in another object.")
