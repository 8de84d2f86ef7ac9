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
    shares = defaultdict[str, list[tuple[tuple[str, str], Holder]]](list)
    known = defaultdict[tuple[str, str], list[tuple[CardView, Holder]]](list)
    for node in nodes:
        for card in node.cards:
            for holder in card.pods:
                shares[holder.namespace].append(((node.name, card.uuid), holder))
                known[holder.namespace, card.model].append((card, holder))
    for each in held:
        shares[each.pod.namespace].append(((each.node, each.uuid), each.pod))
    found = {
        namespace: Total(
            namespace,
            pods=len({holder.name for _, holder in own}),
            cards=len({card for card, _ in own}),
            memory_mib=sum(holder.memory_mib for _, holder in own),
            compute=sum(holder.compute for _, holder in own),
        )
        for namespace, own in shares.items()
    }
    for namespace, model in sorted(known):
        found[namespace].models.append(_model_total(model, known[namespace, model]))
    for pod in waiting:
        found.setdefault(pod.namespace, Total(pod.namespace)).waiting += 1
    return sorted(found.values(), key=lambda total: (-total.memory_mib, total.namespace))


def _model_total(model: str, own: list[tuple[CardView, Holder]]) -> ModelTotal:
    return ModelTotal(
        model,
        pods=len({holder.name for _, holder in own}),
        cards=round(
            sum(h.memory_mib / max(card.memory_mib, h.memory_mib, 1) for card, h in own), 2
        ),
        memory_mib=sum(holder.memory_mib for _, holder in own),
        compute=sum(holder.compute for _, holder in own),
    )
