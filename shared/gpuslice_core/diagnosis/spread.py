"""A spread that counts a zone without cards. That zone stays at no pods, and caps all others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuslice_core.diagnosis.whatif import anywhere
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.selectors import Labels, Requirement
from gpuslice_core.model.text import some_of
from gpuslice_core.scheduling.filter import topology_spread
from gpuslice_core.scheduling.filter.domains import per_domain
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.table import Mask


class Cause(NamedTuple):
    summary: str
    advice: str


def cardless_domains(snapshot: Snapshot, pod: Pod) -> Cause | None:
    """None unless leaving those domains out would place the pod, or lift the cap on it."""
    needs, spreads = pod.needs, pod.needs.pod_rules.spread
    for spread in spreads if needs.requests else ():
        key = spread.topology_key
        counted = topology_spread.counted_nodes(snapshot, needs, spread, spreads)
        useful = counted & snapshot.capacity.cards_of(needs.allowed).any(axis=0)
        barren = counted & (per_domain(snapshot, key, useful.astype(np.int32)) == 0)
        if not (useful.any() and barren.any()):
            continue
        outside = list(_labels(snapshot, barren))
        domains = sorted({labels[key] for labels in outside})
        if label := _telling_label(list(_labels(snapshot, useful)), outside):
            rule = Requirement(label[0], "In", (label[1],))
            advice = f"Add {label[0]}={label[1]} to the pod's node selector"
        else:
            rule = Requirement(key, "NotIn", tuple(domains))
            advice = f"Give the pod the required node affinity {key} NotIn {some_of(domains)}"
        narrowed = _selecting(pod, rule)
        is_lifted = _is_capped(snapshot, pod, useful) and not _is_capped(snapshot, narrowed, useful)
        if is_lifted or anywhere(snapshot, narrowed):
            if not all(each.honours_affinity for each in spreads):
                advice += ", and set its spread's nodeAffinityPolicy to Honor"
            return Cause(
                f"It has to wait: it must spread over {key}, and the nodes of {some_of(domains)} "
                "count although they have no cards for it.",
                f"{advice}. That leaves {some_of(domains)} out of the spread.",
            )
    return None


def _labels(snapshot: Snapshot, nodes: Mask) -> Iterator[Labels]:
    return (snapshot.by_position[at].node.labels for at in np.flatnonzero(nodes).tolist())


def _telling_label(inside: list[Labels], outside: list[Labels]) -> tuple[str, str] | None:
    """A label that all nodes inside have, and none outside. One about GPUs suits new nodes too."""
    shared = set(inside[0].items()).intersection(*(labels.items() for labels in inside))
    telling = shared.difference(*(labels.items() for labels in outside))
    return min(
        telling, key=lambda label: ("gpu" not in label[0], len(label[0]), label), default=None
    )


def _selecting(pod: Pod, rule: Requirement) -> Pod:
    needs = pod.needs
    rules = replace(needs.rules, selector=(*needs.rules.selector, rule))
    spread = tuple(replace(each, honours_affinity=True) for each in needs.pod_rules.spread)
    pod_rules = replace(needs.pod_rules, spread=spread)
    return replace(pod, needs=replace(needs, rules=rules, pod_rules=pod_rules))


def _is_capped(snapshot: Snapshot, pod: Pod, nodes: Mask) -> bool:
    """Whether its spread keeps it off all of these nodes."""
    for exclusion in topology_spread.exclusions(snapshot, Waiting(pod)):
        nodes = nodes & ~exclusion.where
    return not nodes.any()
