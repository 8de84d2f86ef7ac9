"""Nodes in the same state have the same price, so each state is priced once."""

import math
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuslice_core.model.node import Node
from gpuslice_core.placement.cluster import Cluster, Host
from gpuslice_core.placement.room import Space
from gpuslice_core.placement.table import grown

Numbers = NDArray[np.float64]
Whole = NDArray[np.intp]
_Key = tuple[int, int, int, tuple[Space, ...]]

GRID = 101  # Leftovers are whole percents.
_NO_CARD = (1, -1, -1, 0, 0, 0)
_OF_NODE = 7  # A state is this many numbers for its node, and then those of each card.


class Build(NamedTuple):
    """What of a node's cards decides which pods it can serve."""

    largest_mib: int
    models: frozenset[str]


class Rows(NamedTuple):
    """A copy of some states. The card arrays are indexed by card, then by state."""

    cpu: Numbers
    ram: Numbers
    empties: Numbers
    total_left: Numbers
    size: Numbers  # 1 where there is no card.
    memory: Numbers
    compute: Numbers
    left: Numbers
    build: Whole
    curve: Whole  # Where the curve for its size starts.
    point: Whole  # Where it stands on that curve.


def point(space: Space) -> int:
    return _numbers(space)[-1]


@lru_cache(4096)
def _numbers(space: Space) -> tuple[int, ...]:
    """A card's part of `Rows`.

    Cards within about 4% of each other share a curve. A card that holds anything has 99 percent
    left at most, since it can no longer be given whole.
    """
    share = max(min(space.memory * 100 / space.size, space.compute), 0)
    left = int(min(share + 0.5, 99)) + (share >= 100)
    curve = round(8 * math.log2(space.size)) * GRID
    return *space, left, curve, curve + left


class States:
    """States only accumulate, so what was computed for one stays true until `compact`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.width = len(cluster.free.size)
        self.of_node = np.zeros(len(cluster.vacant), np.intp)
        self.builds: dict[Build, int] = {}
        self._build_at: dict[int, tuple[Node, int]] = {}
        self._ids: dict[_Key, int] = {}
        self._table: Numbers = np.zeros((_OF_NODE + len(_NO_CARD) * self.width, 64))
        self._as_of = 0

    def __len__(self) -> int:
        return len(self._ids)

    def fits(self) -> bool:
        return self._cluster.free.size.shape == (self.width, len(self.of_node))

    def update(self) -> None:
        cluster = self._cluster
        for at in (cluster.changed > self._as_of).nonzero()[0].tolist():
            if host := cluster.by_position.get(at):
                self.of_node[at] = self._id(host)
        self._as_of = cluster.clock

    def compact(self) -> None:
        """Forget the states that no node is in any longer."""
        live, self.of_node = np.unique(self.of_node, return_inverse=True)
        keys = list(self._ids)
        self._ids = {keys[old]: new for new, old in enumerate(live.tolist()) if keys}
        self._table[:, : len(live)] = self._table[:, live]

    def with_at_least(self, start: int, cpu: int, ram: int, memory: int, compute: int) -> Whole:
        """The states from `start` on that pass a first look. Most nodes are too full to."""
        least = np.array((cpu, ram, memory, compute), np.float64)[:, None]
        enough = np.logical_and.reduce(self._table[:4, start : len(self)] >= least)
        found: Whole = enough.nonzero()[0] + start
        return found

    def rows(self, states: Whole) -> Rows:
        table = self._table.take(states, axis=1)
        cards = table[_OF_NODE:].reshape(len(_NO_CARD), self.width, len(states))
        build, places = table[6].astype(np.intp), cards[4:].astype(np.intp)
        of_node = table[0], table[1], table[4], table[5]
        return Rows(*of_node, cards[0], cards[1], cards[2], cards[3], build, places[0], places[1])

    def _id(self, host: Host) -> int:
        free = host.free.resources
        cpu, ram = max(free.get("cpu", 0), 0), max(free.get("memory", 0), 0)
        build, spaces = self._build(host), tuple(sorted(host.free.cards.values()))
        if (known := self._ids.get(key := (cpu, ram, build, spaces))) is not None:
            return known
        new = self._ids[key] = len(self._ids)
        if new == self._table.shape[1]:
            self._table = grown(self._table, (len(self._table), 2 * new))
        cards = [*map(_numbers, spaces), *[_NO_CARD] * (self.width - len(spaces))]
        _, memory, compute, left, *_ = columns = [*zip(*cards, strict=True)]
        most = max(0, *memory), max(0, *compute)
        of_node = cpu, ram, *most, left.count(100), sum(left), build
        self._table[:, new] = [*of_node, *chain.from_iterable(columns)]
        return new

    def _build(self, host: Host) -> int:
        node, build = self._build_at.get(host.at, (None, 0))
        if node is not host.node:
            largest = max((space.size for space in host.free.cards.values()), default=0)
            models = frozenset(card.model for card in host.node.cards)
            build = self.builds.setdefault(Build(largest, models), len(self.builds))
            self._build_at[host.at] = host.node, build
        return build
