"""Nodes in the same state have the same price, so each state is priced once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuslice_core.placement.cluster import Cluster, Host
from gpuslice_core.placement.table import grown

Numbers = NDArray[np.float64]


class Build(NamedTuple):
    """What of a node's cards decides which pods it can serve."""

    largest_mib: int
    models: frozenset[str]


class Rows(NamedTuple):
    """A row for each state. The card arrays have a column for each card; size 0 means none."""

    build: NDArray[np.intp]
    cpu: Numbers
    ram: Numbers
    size: Numbers
    memory: Numbers
    compute: Numbers


class States:
    """States only accumulate, so what was computed for the first n of them stays true."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.width = len(cluster.free.size)
        self.of_node = np.zeros(len(cluster.vacant), np.intp)
        self.builds: dict[Build, int] = {}
        self._ids: dict[tuple[float, ...], int] = {}
        self._table: Numbers = np.zeros((64, 3 + 3 * self.width))
        self._as_of = 0

    def __len__(self) -> int:
        return len(self._ids)

    def fits(self) -> bool:
        return self._cluster.free.size.shape == (self.width, len(self.of_node))

    def update(self) -> None:
        cluster = self._cluster
        for at in np.flatnonzero(cluster.changed > self._as_of).tolist():
            if host := cluster.by_position.get(at):
                self.of_node[at] = self._id(self._key(host))
        self._as_of = cluster.clock

    def compact(self) -> None:
        """Forget the states that no node is in any longer."""
        live, self.of_node = np.unique(self.of_node, return_inverse=True)
        keys = list(self._ids)
        self._ids = {keys[old]: new for new, old in enumerate(live.tolist()) if keys}
        self._table[: len(live)] = self._table[live]

    def rows(self, start: int = 0) -> Rows:
        table, width = self._table[start : len(self)], self.width
        cards = (table[:, 3 + i * width : 3 + (i + 1) * width] for i in range(3))
        return Rows(table[:, 0].astype(np.intp), table[:, 1], table[:, 2], *cards)

    def _key(self, host: Host) -> tuple[float, ...]:
        room, models = host.free, frozenset(card.model for card in host.node.cards)
        spaces = sorted(room.cards.values()) + [(0, 0, 0)] * (self.width - len(room.cards))
        sizes, memory, compute = zip(*spaces, strict=True)
        build = self.builds.setdefault(Build(max(sizes), models), len(self.builds))
        cpu, ram = (max(room.resources.get(name, 0), 0) for name in ("cpu", "memory"))
        return build, cpu, ram, *sizes, *memory, *compute

    def _id(self, key: tuple[float, ...]) -> int:
        if (known := self._ids.get(key)) is not None:
            return known
        new = self._ids[key] = len(self._ids)
        if new == len(self._table):
            self._table = grown(self._table, (2 * new, self._table.shape[1]))
        self._table[new] = key
        return new
