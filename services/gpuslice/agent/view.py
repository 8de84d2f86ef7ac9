"""What the agent's tasks know together: the cards, the node and its pods."""

import asyncio

from gpuslice.agent.discovery import Found
from gpuslice.agent.settings import Settings
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.informer import Informer
from gpuslice_core.kube.slices import Slice
from gpuslice_core.model import names
from gpuslice_core.model.budget import Namespace, read_namespace
from gpuslice_core.model.catalog import key_of
from gpuslice_core.model.inventory import MAX_CARDS, Card
from gpuslice_core.model.objects import NodeObject, Object, PodObject
from gpuslice_core.model.quantity import units
from gpuslice_core.model.report import Layer, Limit, Limits, Report
from gpuslice_core.model.resources import amounts, pod_resources
from gpuslice_core.model.rivals import DRA_DRIVER, mig_resources, rival_resources

# Slots must never run out before a card does, and the kubelet frees them later than the ledger.
SLOTS_PER_CARD = 256


class View:
    def __init__(self, api: Api, settings: Settings) -> None:
        self.api, self.settings = api, settings
        self.on_node = f"spec.nodeName={settings.node}"
        self.changed = asyncio.Event()
        self.nodes = Informer[NodeObject, NodeObject](
            lambda n: n.metadata.name, lambda n: n, self.changed.set
        )
        self.pods = Informer[PodObject, PodObject](
            lambda p: p.metadata.uid, lambda p: p if _is_live(p) else None, self.changed.set
        )
        self.namespaces = Informer[Object, Namespace](key_of, read_namespace, lambda: None)
        self.dra_slices = Informer[Slice, Slice](
            lambda s: s.metadata.name, lambda s: s, self.changed.set
        )
        self.found = Found()
        self.scanned = False
        self.outside_mib: dict[str, int] | None = None  # By card. None until it has been measured.
        self.limited: dict[str, Limit] = {}  # By pod UID.
        self.unplugged = "the agent has yet to register with the kubelet"  # Empty while it serves.

    @property
    def node(self) -> NodeObject | None:
        return self.nodes.items.get(self.settings.node)

    @property
    def complete(self) -> bool:
        """All sources have been read. Until then a card might be in use, so none is offered."""
        measured = self.outside_mib is not None or not any(c.healthy for c in self.found.cards)
        listed = self.pods.listed and self.dra_slices.listed and self.node is not None
        exemptions = self.namespaces.listed or self.settings.limits is Limits.OFF
        return self.scanned and measured and listed and exemptions

    def rivalry(self) -> str:
        """Why the cards may be in another plugin's hands."""
        if self.node and (rivals := rival_resources(amounts(self.node.status.allocatable))):
            return (
                f"Another GPU plugin offers {', '.join(rivals)} on this node. Remove it; "
                "for the GPU Operator's, set devicePlugin.enabled=false."
            )
        if self.dra_slices.items:
            return f"The DRA driver {DRA_DRIVER} offers this node's cards. Take it off the node."
        for pod in self.pods.items.values():
            if rivals := rival_resources(pod_resources(pod)):
                return (
                    f"The pod {pod.ref} still holds {rivals[0]} of another plugin. Drain the node."
                )
        return ""

    def mig_rivalry(self) -> str:
        """Why the MIG instances may be in another plugin's hands. The other cards stay ours."""
        if not any(card.is_mig for card in self.found.cards):
            return ""
        if self.node and (rivals := mig_resources(amounts(self.node.status.allocatable))):
            return f"MIG instances are left out: another plugin offers {', '.join(rivals)}."
        for pod in self.pods.items.values():
            if rivals := mig_resources(pod_resources(pod)):
                return f"MIG instances are left out: the pod {pod.ref} still holds {rivals[0]}."
        return ""

    def own_cards(self) -> tuple[Card, ...]:
        if self.mig_rivalry():
            return tuple(card for card in self.found.cards if not card.is_mig)
        return self.found.cards

    def report(self) -> Report:
        if (limits := self.settings.limits) is Limits.OFF:
            return Report()
        by_driver = self.found.driver_limits >= {card.uuid for card in self.found.cards}
        layer = Layer.DRIVER if by_driver else Layer.LIMITER
        return Report(limits=limits, layer=layer, limited=self.limited)

    def slots(self) -> int:
        """Never fewer than before: a kubelet that restarts kills the pods that no longer fit."""
        before = units(self.node.status.capacity.get(names.GPU, "0")) if self.node else 0
        holders = any(names.GPU in pod_resources(pod) for pod in self.pods.items.values())
        wanted = 0 if self.rivalry() and not holders else SLOTS_PER_CARD * len(self.own_cards())
        return max(min(before, SLOTS_PER_CARD * MAX_CARDS), wanted)


def _is_live(pod: PodObject) -> bool:
    return not pod.finished
