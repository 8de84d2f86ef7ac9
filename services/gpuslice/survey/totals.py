"""A survey's sums, by model and by namespace."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from gpuslice.survey.views import (
    CardView,
    Held,
    Holder,
    ModelTotal,
    NodeView,
    Pool,
    Total,
    WaitingView,
)

Place = tuple[NodeView, CardView]


def by_model(nodes: Iterable[NodeView]) -> dict[str, list[Place]]:
    places = defaultdict[str, list[Place]](list)
    for node in nodes:
        for card in node.cards:
            places[card.model].append((node, card))
    return dict(sorted(places.items()))


def pool(model: str, places: Collection[Place]) -> Pool:
    cards = [card for _, card in places]
    return Pool(
        model,
        cards=len(cards),
        nodes=len({node.name for node, _ in places}),
        memory_mib=sum(card.memory_mib for card in cards),
        booked_memory_mib=sum(card.booked_memory_mib for card in cards),
        stranded_memory_mib=sum(card.stranded_memory_mib for card in cards),
        outside_memory_mib=sum(card.outside_memory_mib for card in cards),
    )


def pools(nodes: Iterable[NodeView]) -> list[Pool]:
    return [pool(model, places) for model, places in by_model(nodes).items()]


def by_namespace(
    nodes: list[NodeView], waiting: list[WaitingView], held: Iterable[Held] = ()
) -> list[Total]:
    """The one with most memory first."""
    holdings = defaultdict[str, _Holdings](_Holdings)
    for node in nodes:
        for card in node.cards:
            place = node.name, card.uuid
            for holder in card.pods:
                holdings[holder.namespace].add(place, holder, card)
    for each in held:
        holdings[each.pod.namespace].add((each.node, each.uuid), each.pod, None)
    found = {namespace: own.total(namespace) for namespace, own in holdings.items()}
    for pod in waiting:
        found.setdefault(pod.namespace, Total(pod.namespace)).waiting += 1
    return sorted(found.values(), key=lambda total: (-total.memory_mib, total.namespace))


class _Holdings:
    """Of one namespace."""

    def __init__(self) -> None:
        self._places: set[tuple[str, str]] = set()
        self._holders: list[Holder] = []
        self._by_model = defaultdict[str, list[Holder]](list)
        self._cards = defaultdict[str, float](float)

    def add(self, place: tuple[str, str], holder: Holder, card: CardView | None) -> None:
        self._places.add(place)
        self._holders.append(holder)
        if card:
            self._by_model[card.model].append(holder)
            self._cards[card.model] += min(holder.memory_mib / max(card.memory_mib, 1), 1)

    def total(self, namespace: str) -> Total:
        pods, mib, compute = _sums(self._holders)
        total = Total(namespace, pods, len(self._places), mib, compute)
        for model, holders in sorted(self._by_model.items()):
            pods, mib, compute = _sums(holders)
            total.models.append(ModelTotal(model, pods, round(self._cards[model], 2), mib, compute))
        return total


def _sums(holders: list[Holder]) -> tuple[int, int, int]:
    return (
        len({h.name for h in holders}),
        sum(h.memory_mib for h in holders),
        sum(h.compute for h in holders),
    )
