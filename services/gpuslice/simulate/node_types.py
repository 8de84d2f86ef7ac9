"""The types of node that could be added, and what each costs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as changed
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from gpuslice.local import nodes as local_nodes
from gpuslice.simulate.inputs import Inputs, node_of
from gpuslice_core.diagnosis.whatif import twin
from gpuslice_core.errors import InputError
from gpuslice_core.model.booking import Booking
from gpuslice_core.model.budget import REST
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.node import CORDON, Node
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.prices import Prices, priced_as
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.text import quoted, some_of
from gpuslice_core.scheduling.filter import node_rules
from gpuslice_core.scheduling.state.node_info import NodeInfo

_HOST, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class Cost(NamedTuple):
    """The least is cheapest. So a type without a price is the last resort, smallest first."""

    unpriced_mib: Fraction
    price: Fraction
    cpu: Fraction

    def times(self, factor: Fraction | int) -> "Cost":
        return Cost(*(part * factor for part in self))


@dataclass(frozen=True, eq=False)
class NodeType:
    name: str  # One of the given nodes, or a value of `--buy`.
    node: Node
    residents: Mapping[str, Booking] = field(default_factory=dict)
    is_own: bool = False
    price: Fraction | None = None
    location: Mapping[str, str] = field(default_factory=dict)  # The labels that it must get.

    @property
    def cost(self) -> Cost:
        unpriced = sum(card.memory_mib for card in self.node.cards) if self.price is None else 0
        cpu = self.node.allocatable.get("cpu", 0)
        return Cost(Fraction(unpriced), self.price or Fraction(), Fraction(cpu))

    @property
    def cards(self) -> str:
        """Like `2x16Gi T4`."""
        counts = Counter((card.memory_mib, card.model) for card in self.node.cards)
        groups = (f"{n}x{format_mib(size)} {model}" for (size, model), n in counts.items())
        return " + ".join(groups) or "no cards"

    def new(self, name: str) -> NodeEntry:
        """A node of this type has none of the faults of the one that it is a copy of."""
        node = twin(self.node, name)
        node = replace(
            node,
            labels=node.labels | dict(self.location),
            taints=tuple(taint for taint in node.taints if taint != CORDON),
            cards=tuple(replace(card, healthy=True, problem="") for card in node.cards),
        )
        return NodeEntry(node, {f"{name} {uid}": each for uid, each in self.residents.items()})


def read(
    inputs: Inputs, buy: Sequence[str], prices: Prices, warn: Callable[[str], None]
) -> list[NodeType]:
    """Those of `--buy`, or else one for each given node."""
    if REST in prices:  # More likely a decimal comma than one price for all other models.
        raise InputError("--price: each amount needs a name, and decimals a point, like T4=0.35.")
    types = [found for value in buy or inputs.nodes for found in _named(value, inputs, warn)]
    by_name = {name.casefold(): amount for name, amount in prices.items()}
    models = {card.model for each in types for card in each.node.cards}
    name_of = {model: name for model in models if (name := priced_as(model, by_name))}
    used = {*name_of.values(), *(name for each in types for name in _names(each))}
    for name in prices:
        if name.casefold() not in used:
            known = some_of([quoted(model) for model in sorted(models)], 10) or "none"
            warn(f"--price {quoted(name)} is of nothing that can be added. The models are {known}.")

    def price(each: NodeType) -> Fraction | None:
        if whole := next((name for name in _names(each) if name in by_name), None):
            return by_name[whole]
        if each.node.cards and all(card.model in name_of for card in each.node.cards):
            return sum((by_name[name_of[card.model]] for card in each.node.cards), Fraction())
        return None

    types = [changed(each, price=price(each)) for each in types]
    unpriced = {c.model for t in types if t.price is None for c in t.node.cards} - name_of.keys()
    if prices and unpriced:
        lacking = some_of([quoted(model) for model in sorted(unpriced)])
        warn(f"--price lacks {lacking}. Such nodes are advised only if no other helps.")
    return types


def _named(value: str, inputs: Inputs, warn: Callable[[str], None]) -> Iterator[NodeType]:
    if (entry := inputs.nodes.get(value)) and entry.node:
        residents = {uid: b for uid, b in entry.bookings.items() if b.resident and not b.cards}
        yield NodeType(value, entry.node, residents, is_own=True)
    elif manifest := local_nodes.of_type(value):
        yield NodeType(value, node_of(manifest))
    elif local_nodes.is_file(value):
        for each in local_nodes.describe([value], warn):
            yield NodeType(each["metadata"]["name"], node_of(each))
    else:
        raise InputError(
            f"--buy is {quoted(value)}. Give CARDSxSIZE[:MODEL] (like 1x16Gi:T4), the name of one "
            "of --nodes, or a .csv or .yaml file of nodes."
        )


def _names(kind: NodeType) -> tuple[str, str]:
    return kind.name.casefold(), kind.node.labels.get(_INSTANCE_TYPE, "").casefold()


def topology_keys(pods: Iterable[Pod], bookings: Iterable[Booking] = ()) -> set[str]:
    """The labels by which required rules divide nodes. Every new node has a hostname of its own."""
    keys = {term.topology_key for booking in bookings for term in booking.anti_affinity}
    for pod in pods:
        rules = pod.needs.pod_rules
        keys.update(term.topology_key for term in (*rules.affinity, *rules.anti_affinity))
        keys.update(spread.topology_key for spread in rules.spread)
        keys.add(pod.gang.topology if pod.gang else "")
    return keys - {"", _HOST}


def distinct(
    types: Sequence[NodeType], nodes: Iterable[NodeInfo], pods: Sequence[Pod]
) -> list[NodeType]:
    """Each type in each place where it could stand, less those that the pods cannot tell apart."""
    infos = list(nodes)
    keys = topology_keys(pods, (booking for info in infos for booking in info.bookings.values()))
    rules = {pod.needs.rules for pod in pods}
    asked = sorted({name for pod in pods for name in pod.needs.resources} - {"memory"})
    # A node without a zone passes every anti-affinity between zones, and a real one has a zone.
    locations = [*_locations(infos, keys), *_locations(infos, keys | {_ZONE})]
    found: dict[Hashable, NodeType] = {}
    for kind in types:
        labels = kind.node.labels
        for place in [labels] if kind.is_own else [each | labels for each in locations]:
            told = keys if kind.is_own else keys | {_ZONE}
            located = changed(kind, location={k: place[k] for k in sorted(told) if k in place})
            info = NodeInfo.of("+", 0, located.new("+"))
            likeness = (
                kind.cards,
                kind.price,
                info.capacity.resources.get("memory", 0) >> 30,  # Like nodes differ by some KiB.
                tuple(info.capacity.resources.get(name) for name in asked),
                tuple(place.get(key) for key in keys),
                tuple(bool(node_rules.reason(each, info)) for each in rules),
            )
            found.setdefault(likeness, located)
    return sorted(found.values(), key=lambda kind: kind.cost)


def _locations(infos: list[NodeInfo], keys: set[str]) -> list[dict[str, str]]:
    """The values that these labels have together, on the nodes that have the most of them."""
    found = {tuple(sorted((k, v) for k, v in i.node.labels.items() if k in keys)) for i in infos}
    most = max(map(len, found))
    return [dict(each) for each in sorted(found) if len(each) == most]
