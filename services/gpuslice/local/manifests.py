"""The Node object of a simulated node."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpuslice_core.errors import InputError
from gpuslice_core.model import mig, names
from gpuslice_core.model.inventory import MAX_CARDS, Card, read_inventory, write_inventory
from gpuslice_core.model.links import Links
from gpuslice_core.model.text import NAME_RULE, is_name, quoted

Manifest = dict[str, Any]

SIMULATED = "gpuslice.io/simulated"  # A node label.
# No pod can be created until the controller manager has made this.
DEFAULT_ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"
MAX_NODES = 10_000
_SLOTS_PER_CARD = 100


def cards_of(node: str, count: int, model: str, memory_mib: int, first: int = 0) -> list[Card]:
    if first + count > MAX_CARDS:
        raise InputError(f"Node {node} has {first + count} cards; the limit is {MAX_CARDS}.")
    return [
        Card(
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}",
            index,
            model,
            memory_mib,
            True,
        )
        for index in range(first, first + count)
    ]


def instances_of(node: str, count: int, profile: str, total_mib: int, first: int = 0) -> list[Card]:
    """MIG instances. `first` counts the cards that the node has already."""
    return [
        replace(
            card,
            uuid=mig.UUID_PREFIX + card.uuid.removeprefix("GPU-"),
            index=mig.FIRST_INDEX + card.index,
        )
        for card in cards_of(node, count, profile, mig.memory_share(profile, total_mib), first)
    ]


def check_name(name: str) -> None:
    if not is_name(name):
        raise InputError(f"{quoted(name)} cannot name a node. {NAME_RULE}")


def node(
    name: str, cards: Sequence[Card], allocatable: Mapping[str, str], links: Links = b""
) -> Manifest:
    check_name(name)
    resources = {"pods": "110", "ephemeral-storage": "1Ti", **allocatable}
    annotations = {}
    if cards:
        annotations[names.INVENTORY] = write_inventory(tuple(cards), links)
        read_inventory(annotations[names.INVENTORY])  # Refuse now what the watcher would refuse.
        resources[names.GPU] = str(len(cards) * _SLOTS_PER_CARD)
    labels = {SIMULATED: "true", "kubernetes.io/os": "linux"}
    if len(name) <= 63:
        labels["kubernetes.io/hostname"] = name
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
            "nodeInfo": {"kubeletVersion": "simulated"},
        },
    }
