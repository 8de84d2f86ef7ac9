"""Changes to a waiting pod that would get it placed. Each is tried before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from gpuslice_core.diagnosis.whatif import anywhere
from gpuslice_core.model import names
from gpuslice_core.model.card_filter import ANY_CARD
from gpuslice_core.model.exact import PERCENT_PPB
from gpuslice_core.model.node import PASSING_TAINTS
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.quantity import MIB, format_mib
from gpuslice_core.model.request import Request
from gpuslice_core.model.selectors import NodeRules, Toleration
from gpuslice_core.model.text import counted, quoted, some_of
from gpuslice_core.scheduling.state.snapshot import Snapshot

_LEAST_PART = 4  # Nobody is helped by less than a quarter of what they asked for.
# Nobody should tolerate these. The last two mark a node that an autoscaler is about to remove.
_KEEP_OFF = (*PASSING_TAINTS, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/")
_POD_RULES = {
    "affinity": "pod affinity",
    "anti_affinity": "pod anti-affinity",
    "spread": "topology spread",
}


def edits(snapshot: Snapshot, pod: Pod) -> Iterator[str]:
    """Each change is enough by itself."""
    needs, rules = pod.needs, pod.needs.rules

    def fits(**changed: Any) -> bool:
        return anywhere(snapshot, replace(pod, needs=replace(needs, **changed))) is not None

    def fits_capped(field: str, cap: int) -> bool:
        return fits(requests=tuple(_capped(request, field, cap) for request in needs.requests))

    def most(field: str) -> int:
        asked = max((getattr(request, field) for request in needs.requests), default=0)
        return _most(asked, partial(fits_capped, field))

    def most_of(resource: str, unit: int) -> int:
        asked = needs.resources.get(resource, 0) // unit
        return _most(asked, lambda n: fits(resources=needs.resources | {resource: n * unit}))

    if mib := most("memory_mib"):
        yield f"Ask for at most {format_mib(mib)} of {names.MEMORY}."
    if percent := most("compute"):
        of = "% of a card" if any(map(_is_fraction, needs.requests)) else f" of {names.COMPUTE}"
        yield f"Ask for at most {percent}{of}."
    if cards := most("cards"):
        yield f"Ask for at most {counted(cards, 'card')}."
    if milli := most_of("cpu", 1):
        yield f"Request at most {milli / 1000:g} CPU in all."
    if mib := most_of("memory", MIB):
        yield f"Request at most {format_mib(mib)} of the node's memory in all."
    if needs.allowed != ANY_CARD and fits(allowed=ANY_CARD):
        known = {card.uuid for info in snapshot.nodes.values() for card in info.node.cards}
        unknown = some_of([quoted(uuid) for uuid in needs.allowed.uuids if uuid not in known])
        typo = f" No card has the UUID {unknown}." * bool(unknown)
        yield f"Allow other cards than the pod's annotations name.{typo}"
    if fits(rules=replace(rules, selector=(), required=None)):
        yield _looser_rules(snapshot, rules, lambda looser: fits(rules=looser))
    taints = {t for info in snapshot.nodes.values() for t in rules.untolerated(info.node.taints)}
    for key in sorted({t.key for t in taints if not t.key.startswith(_KEEP_OFF)})[:20]:
        tolerations = (*rules.tolerations, Toleration(key=key, operator="Exists"))
        if fits(rules=replace(rules, tolerations=tolerations)):
            yield f"Tolerate the taint {key}."
    if needs.ports and fits(ports=()):
        yield "Use other host ports."
    for field, name in _POD_RULES.items():
        if getattr(needs.pod_rules, field) and fits(
            pod_rules=replace(needs.pod_rules, **{field: ()})
        ):
            yield f"Loosen the pod's {name}."


def _is_fraction(request: Request) -> bool:
    """Its owner wrote a fraction, from which the webhook derived the compute resource."""
    return bool(request.exact.memory_ppb and not request.memory_mib)


def _capped(request: Request, field: str, cap: int) -> Request:
    if field == "compute" and _is_fraction(request):
        exact = request.exact
        ppb = min(exact.memory_ppb, cap * PERCENT_PPB)
        compute = exact.compute and min(exact.compute, cap)
        request = replace(request, exact=replace(exact, memory_ppb=ppb, compute=compute))
    return replace(request, **{field: min(getattr(request, field), cap)})


def _looser_rules(snapshot: Snapshot, rules: NodeRules, fits: Callable[[NodeRules], bool]) -> str:
    for wanted in rules.selector[:20]:
        if fits(replace(rules, selector=tuple(r for r in rules.selector if r != wanted))):
            label = wanted.key, wanted.values[0]
            nowhere = " No node has that label." * all(
                label not in i.node.labels.items() for i in snapshot.nodes.values()
            )
            return f"Drop {'='.join(label)} from the pod's node selector.{nowhere}"
    if fits(replace(rules, required=None)):
        return "Widen the pod's node affinity."
    return "Widen the pod's node selector" + " and node affinity" * bool(rules.required) + "."


def _most(asked: int, fits: Callable[[int], bool]) -> int:
    """The largest smaller amount that fits, or 0."""
    smaller = range(asked - 1, max(asked // _LEAST_PART, 1) - 1, -1)
    if not (smaller and fits(smaller[-1])):
        return 0
    return smaller[bisect_left(smaller, True, key=fits)]
