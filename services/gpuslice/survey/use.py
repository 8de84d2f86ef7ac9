"""Booking against use, by pod. `gpuslice top` and `idle` print a list of `PodUse` as JSON."""

import math
from collections import defaultdict

from msgspec import Struct, field

from gpuslice.survey.views import Holder, Survey, UseView

_HEADROOM = 1.2  # Over the peak, which is sampled, and may yet be passed.
_STEP_MIB = 512
_TOLERANCE_MIB = 512  # The agent's default: a framework's cap leaves out the CUDA context.
_WORTH_IT = 0.8  # Of the booking. A request that saves less is not suggested.


class PodUse(Struct, rename="camel"):
    """Memory and compute are for each of its cards."""

    namespace: str
    name: str
    owner: str
    created: int
    node: str
    cards: int
    memory_mib: int = field(name="memoryMiB")
    compute: int
    use: UseView | None
    suggested_mib: int | None = field(name="suggestedMiB")

    @property
    def is_over(self) -> bool:
        return bool(self.use and self.use.memory_mib > self.memory_mib + _TOLERANCE_MIB)


def pod_uses(survey: Survey) -> list[PodUse]:
    """Those with the most unused memory first, and those without a measurement last."""
    shares = defaultdict[tuple[str, str, str], list[Holder]](list)
    for node in survey.nodes:
        for holder in (holder for card in node.cards for holder in card.pods):
            shares[holder.namespace, holder.name, node.name].append(holder)
    for held in survey.held or ():
        shares[held.pod.namespace, held.pod.name, held.node].append(held.pod)
    pods = []
    for (namespace, name, node_name), own in sorted(shares.items()):
        largest = max(own, key=lambda holder: holder.memory_mib)
        place = largest.owner, largest.created, node_name, len(own)
        figures = largest.memory_mib, largest.compute, largest.use, _suggestion(largest)
        pods.append(PodUse(namespace, name, *place, *figures))
    return sorted(
        pods, key=lambda p: p.cards * (p.use.peak_mib - p.memory_mib) if p.use else math.inf
    )


def idle_pods(survey: Survey, seconds: float, now: float) -> list[PodUse]:
    """The longest idle first."""
    since = ((p.use.idle_since, p) for p in pod_uses(survey) if p.use and p.use.idle_since)
    return [pod for at, pod in sorted(since, key=lambda each: each[0]) if now - at >= seconds]


def _suggestion(holder: Holder) -> int | None:
    if not (holder.use and holder.use.peak_mib):  # One that never used its card has no peak.
        return None
    mib = math.ceil(holder.use.peak_mib * _HEADROOM / _STEP_MIB) * _STEP_MIB
    return mib if mib <= _WORTH_IT * holder.memory_mib else None
