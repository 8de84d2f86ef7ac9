"""Charges, and the pools of a guarantee or a limit in which they count."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace as changed
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gpuslice_core.model.assignment import Charge
from gpuslice_core.model.budget import REST, Figure, Figures
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.node import Node
from gpuslice_core.model.pod import Needs
from gpuslice_core.model.resources import peak


class Kind(NamedTuple):
    """Cards that every budget treats alike."""

    model: str  # Case-folded.
    size: int


Charges = Mapping[Kind, int]  # MiB.
_UNKNOWN = Kind("", 0)  # A card that has left its inventory.
_NO_MODEL = "NONE"  # Models are compared case-folded, so no card is of this one.


def kinds_on(node: Node) -> dict[str, Kind]:
    return {card.uuid: _kind(card.model, card.memory_mib) for card in node.cards}


@lru_cache(1024)
def _kind(model: str, size: int) -> Kind:
    return Kind(model.casefold(), size)


def charges_on(kinds: Mapping[str, Kind], cards: Mapping[str, Charge]) -> Charges:
    """On each card, the larger of a pod's memory and its compute share of the card's memory."""
    charges: dict[Kind, int] = {}
    for uuid, held in cards.items():
        kind = kinds.get(uuid, _UNKNOWN)
        charge = max(held.memory_mib, kind.size * held.compute // 100)
        charges[kind] = charges.get(kind, 0) + charge
    return charges


def is_within_guarantee(waiting: Waiting, node: Node, cards: Mapping[str, Charge]) -> bool:
    charges = charges_on(kinds_on(node), cards)
    left = min((waiting.headroom.get(kind, 0) for kind in charges), default=0)
    return 0 < sum(charges.values()) <= left


def only_on(waiting: Waiting, kinds: Iterable[tuple[str, int]]) -> Waiting:
    """The pod as if it had asked for only these of its models."""
    needs = waiting.pod.needs
    models = {model for model, _ in kinds if needs.allowed.allows_model(model)}
    allowed = replace(needs.allowed, models=tuple(sorted(models)) or (_NO_MODEL,))
    return changed(waiting, pod=replace(waiting.pod, needs=replace(needs, allowed=allowed)))


def least_charge(needs: Needs, size: int) -> int:
    """On cards of this size. Only a pod of several containers can be charged more."""
    uses = (
        (r.role, {"memory": r.cards * r.memory_on(size), "compute": r.cards * r.percent})
        for r in needs.requests
    )
    most = peak(uses)
    return max(most["memory"], size * most["compute"] // 100) if most else 0


class Pools:
    """Each figure is a pool. All amounts are in MiB, also where the figure counts cards."""

    def __init__(self, figures: Figures, kinds: Collection[Kind], otherwise: float) -> None:
        self.figures = figures
        self._otherwise = otherwise
        self._pool_of: dict[str, str] = {}
        self._card_mib: dict[str, int] = {}  # The largest card of each pool.
        for kind in sorted(kinds, key=lambda kind: kind.size):
            self._card_mib[self.pool_of(kind.model)] = kind.size
        self._sizes = {
            pool: figure.mib + int(figure.cards * self.card_mib(pool))
            for pool, figure in figures.items()
        }
        self._by_cards = {pool for pool, each in figures.items() if each.cards and not each.mib}

    def pool_of(self, model: str) -> str:
        """The longest name decides, so that `A10` and `A100` can be told apart."""
        if model not in self._pool_of:
            named = (pool for pool in sorted(self.figures) if pool in model)
            self._pool_of[model] = max(named, key=len, default=REST)
        return self._pool_of[model]

    def size(self, pool: str) -> float:
        return self._sizes.get(pool, self._otherwise)

    def card_mib(self, pool: str) -> int:
        return self._card_mib.get(pool, 0)

    def counts_cards(self, pool: str) -> bool:
        return pool in self._by_cards and pool in self._card_mib

    def weigh(self, charges: Charges) -> dict[str, int]:
        """Where a figure counts cards, a small card counts for as much as a large one."""
        weighed: dict[str, int] = {}
        for kind, mib in charges.items():
            pool = self.pool_of(kind.model)
            scale = pool in self._by_cards and kind.size
            amount = mib * self.card_mib(pool) // kind.size if scale else mib
            weighed[pool] = weighed.get(pool, 0) + amount
        return weighed

    def passed(self, used: Mapping[str, int], charges: Charges) -> str | None:
        """A pool that these charges would overfill, on top of what is used."""
        return self.overfilled(used, self.weigh(charges))

    def overfilled(self, used: Mapping[str, int], more: Mapping[str, int]) -> str | None:
        """`passed`, for charges that have been weighed."""
        return next((p for p, mib in more.items() if used.get(p, 0) + mib > self.size(p)), None)

    def left(self, used: Mapping[str, int], kind: Kind) -> float:
        """The largest charge on such cards that their pool still holds."""
        pool = self.pool_of(kind.model)
        left = self.size(pool) - used.get(pool, 0)
        return left * kind.size / (self.card_mib(pool) or 1) if pool in self._by_cards else left

    def figure(self, pool: str, mib: float) -> Figure:
        """An amount, in the unit of the pool's own figure."""
        model = self.figures[pool].model if pool in self.figures else REST
        if self.counts_cards(pool):
            return Figure(model, cards=mib / self.card_mib(pool))
        return Figure(model, int(mib))


def total(many: Iterable[Charges]) -> Charges:
    summed: dict[Kind, int] = {}
    for charges in many:
        for kind, mib in charges.items():
            summed[kind] = summed.get(kind, 0) + mib
    return summed
