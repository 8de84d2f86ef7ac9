"""The price of a node: how much of the expected demand it can still serve.

    price = room + sum over kinds of pod of (weight * what that kind could fill of the room)

`room` is the worth of its cards' leftovers. The sum is what tells nodes apart: a kind can fill
only as much as the node's CPU, memory, models and empty cards allow. A kind weighs more the more
of the demand it is, and the less of the cluster's room is open to it. So the last nodes that can
take an 8-card pod, or a rare model, become dear.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gpuslice_core.model.card_filter import ANY_CARD
from gpuslice_core.placement.cluster import Cluster
from gpuslice_core.placement.pack import worth
from gpuslice_core.placement.pack.demand import Demand, Kind, Slice
from gpuslice_core.placement.pack.states import Numbers, States
from gpuslice_core.placement.pack.worth import Curve
from gpuslice_core.placement.room import Space

Whole = NDArray[np.intp]

_WEIGHT = 0.3
_SEVERAL_CARDS = 0.15  # Such pods are few and large, so room that is kept for them often idles.
_SCARCEST = 0.002
_FEWEST_EMPTY = 20  # Demand is expected to fill the empty cards, but at least so many.
_MOST_KINDS = 128


def size_class(card_mib: Numbers) -> Whole:
    """Cards within about 4% of each other share a curve."""
    return np.asarray(np.rint(8 * np.log2(np.maximum(card_mib, 1))), np.intp)


def percent_left(size: Numbers, memory: Numbers, compute: Numbers) -> Whole:
    """A card that holds anything is at 99 at most, since it can no longer be given whole."""
    left = np.minimum(memory * 100 / np.maximum(size, 1), compute)
    rounded: Numbers = np.minimum(np.maximum(left, 0) + 0.5, 99) + (left >= 100)
    return np.asarray(rounded, np.intp)


class Prices:
    def __init__(
        self, cluster: Cluster, states: States, demand: Demand, starts: dict[int, Curve]
    ) -> None:
        rows = states.rows()
        nodes = np.bincount(states.of_node[~cluster.vacant], minlength=len(states))
        cards = nodes[:, None] * (rows.size > 0)
        self._mean_mib = float((cards * rows.size).sum() / max(cards.sum(), 1)) or 1.0
        kinds = self._kinds(cluster, states, demand)
        volumes = np.array([k.pods * k.cards * k.slice.share_of(self._mean_mib) for k in kinds])
        # To a pod that asks for memory a larger card is worth more. To the others a card is a card.
        self._by_size = volumes @ [k.slice.memory_mib > 0 for k in kinds] / max(volumes.sum(), 1e-9)

        left = percent_left(rows.size, rows.memory, rows.compute)
        counts = np.bincount(left.ravel(), cards.ravel(), 101).astype(np.float64)
        scale = max(counts[100], _FEWEST_EMPTY) / max(volumes.sum(), 1e-9)
        self.flat = self._curves(rows.size[cards > 0], demand, counts, scale, starts).ravel()

        self._cpu = np.array([1 / max(kind.cpu, 1) for kind in kinds])
        self._ram = np.array([1 / max(kind.memory, 1) for kind in kinds])
        self._takes = np.array([[self._take(k, *b) for k in kinds] for b in states.builds])
        # By the number of a node's empty cards, how many of them each kind could use.
        wanted, empty = (
            np.array([kind.cards for kind in kinds]),
            np.arange(states.width + 1)[:, None],
        )
        several = np.array([k.cards > 1 and k.slice.percent > 99.5 for k in kinds], np.bool_)
        self._usable = np.where(several, empty // np.maximum(wanted, 1) * wanted, np.inf)

        room = (self.card_weight(rows.size) * self.flat[self.curves_of(rows.size) + left]).sum(
            axis=1
        )
        fillable = self._fillable(rows.build, rows.cpu, rows.ram, room, (left == 100).sum(axis=1))
        open_to = nodes @ fillable / max(nodes @ room, 1e-9)
        self._weights = (
            _WEIGHT * volumes / max(volumes.sum(), 1e-9) / np.maximum(open_to, _SCARCEST)
        )
        self._weights[several] *= _SEVERAL_CARDS

    def card_weight(self, size: Numbers) -> Numbers:
        weight: Numbers = 1 + self._by_size * (size / self._mean_mib - 1)
        return weight

    def curves_of(self, size: Numbers) -> Whole:
        """Where each card's curve starts in `flat`."""
        return size_class(size) * 101

    def loss(self, before: Space, after: Space) -> float:
        """Of one card's worth. The same sums as for arrays, which would be slow for one card."""
        curve = self.flat[round(8 * math.log2(before.size)) * 101 :]
        lefts = (min(space.memory * 100 / space.size, space.compute) for space in (before, after))
        was, now = (curve[int(min(left + 0.5, 99)) + (left >= 100)] for left in lefts)
        return float((was - now) * (1 + self._by_size * (before.size / self._mean_mib - 1)))

    def of(
        self, build: Whole, cpu: Numbers, ram: Numbers, room: Numbers, empties: Whole
    ) -> Numbers:
        price: Numbers = room + self._fillable(build, cpu, ram, room, empties) @ self._weights
        return price

    def _fillable(
        self, build: Whole, cpu: Numbers, ram: Numbers, room: Numbers, empties: Whole
    ) -> Numbers:
        pods = np.minimum(cpu[..., None] * self._cpu, ram[..., None] * self._ram)
        fillable: Numbers = np.floor(pods + 1e-9, out=pods) * self._takes[build]
        np.minimum(fillable, self._usable[empties], out=fillable)
        np.minimum(fillable, room[..., None], out=fillable)
        return fillable

    def _take(self, kind: Kind, largest_mib: int, models: frozenset[str]) -> float:
        """The room that one such pod takes on a node, or 0 if it cannot run there."""
        if kind.slice.memory_mib > largest_mib or not any(map(kind.allowed.allows_model, models)):
            return 0
        weight = 1 + self._by_size * (largest_mib / self._mean_mib - 1)
        return float(kind.cards * kind.slice.share_of(max(largest_mib, 1)) * weight)

    @staticmethod
    def _kinds(cluster: Cluster, states: States, demand: Demand) -> list[Kind]:
        """The commonest of those that some node could serve."""
        kinds = [
            kind
            for kind in demand.kinds()
            if any(
                kind.slice.memory_mib <= largest and any(map(kind.allowed.allows_model, models))
                for largest, models in states.builds
            )
        ]
        kinds = sorted(kinds, key=lambda kind: -kind.pods * kind.cards)[:_MOST_KINDS]
        # One imaginary pod, shared among the shapes of node, keeps whole nodes from being broken
        # up before the first real pod that needs one is seen.
        shapes = [(shape, n) for shape, n in cluster.shapes.most_common(16) if shape[0] > 1]
        nodes = sum(n for _, n in shapes)
        return kinds + [
            Kind(n / nodes, cards, Slice(0, 100), 0.9 * cpu, 0.9 * ram, ANY_CARD)
            for (cards, cpu, ram), n in shapes
        ]

    @staticmethod
    def _curves(
        sizes: Numbers, demand: Demand, counts: Curve, scale: float, starts: dict[int, Curve]
    ) -> Numbers:
        curves = np.tile(worth.LINEAR, (200, 1))
        leftovers = counts * (np.arange(101) % 100 > 0)
        solved: dict[bytes, tuple[Curve, Curve]] = {}
        classes = size_class(sizes)
        asked = np.array([(*each, count) for each, count in demand.slices.items()]).reshape(-1, 3)
        for number in np.unique(classes).tolist():
            percents = np.maximum(asked[:, 0] * 100 / sizes[classes == number].mean(), asked[:, 1])
            partial = percents < 99.5
            grid = np.maximum(np.rint(percents[partial]), 1).astype(np.intp)
            expected = np.bincount(grid, asked[partial, 2] * scale, 101).astype(np.float64)
            if (key := expected.tobytes()) not in solved:
                solved[key] = worth.solve(expected, leftovers, starts.get(number))
            curves[number], starts[number] = solved[key]
        return curves
