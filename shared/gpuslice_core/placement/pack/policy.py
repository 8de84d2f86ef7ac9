"""Choosing by price, and computing as few prices as possible."""

import math

import numpy as np

from gpuslice_core.model.card_filter import ANY_CARD, CardFilter
from gpuslice_core.model.pod import Needs
from gpuslice_core.model.request import Request
from gpuslice_core.model.resources import Amounts
from gpuslice_core.placement.cluster import Cluster
from gpuslice_core.placement.pack.demand import Demand, running
from gpuslice_core.placement.pack.prices import Prices, percent_left
from gpuslice_core.placement.pack.states import Numbers, Rows, States
from gpuslice_core.placement.pack.worth import Curve
from gpuslice_core.placement.room import Space
from gpuslice_core.placement.table import Costs

_FULLER_FIRST = 0.0003 / 8  # For each free card. It settles what prices leave nearly even.
_TIGHTEST_FIRST = 1e-9
_UNPRICED = 1e6  # For a node on which only a search finds cards for all of a pod's containers.
_MOST_SHAPES = 512

_Shape = tuple[int, int, tuple[tuple[int, int, int], ...]]


class Pack:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._demand = cluster, Demand()
        self._states = States(cluster)
        self._prices: Prices | None = None
        self._starts: dict[int, Curve] = {}
        self._costs: dict[_Shape, Costs] = {}  # For each, by state.
        self._seen = self._clock = self._builds = 0  # At the last pricing.

    def observe(
        self, resources: Amounts, requests: tuple[Request, ...], allowed: CardFilter
    ) -> None:
        self._demand.observe(resources, requests, allowed)
        if self._demand.seen - self._seen > 100_000:  # No pod has used this policy for long.
            self._fade()

    def knows(self, needs: Needs) -> bool:
        return needs.allowed == ANY_CARD and _shape(needs) in self._costs

    def node_costs(self, needs: Needs) -> Costs:
        if not self._states.fits():
            self._states, self._prices = States(self._cluster), None
        states = self._states
        states.update()
        prices = self._current_prices()
        costs = self._costs.get(shape := _shape(needs), np.zeros(0))
        if len(costs) < len(states):
            if len(self._costs) > _MOST_SHAPES:
                self._costs.clear()
            new = _losses(prices, states.rows(len(costs)), shape)
            costs = self._costs[shape] = np.concatenate((costs, new))
        return costs[states.of_node]

    def card_cost(self, space: Space, request: Request) -> tuple[float, ...]:
        after = space.after(request)
        if self._prices is None:
            return after.memory, after.compute
        return round(self._prices.loss(space, after), 9), after.memory, after.compute

    def _current_prices(self) -> Prices:
        """Prices are renewed often while little is known, and then seldom."""
        seen, states = self._demand.seen, self._states
        period = min(max(256, len(self._cluster.hosts) // 4), 1 + seen // 4)
        if (
            self._prices is None
            or seen - self._seen >= period
            or self._cluster.clock - self._clock >= 8 * period
            or len(states.builds) > self._builds
        ):
            self._fade()
            states.compact()
            self._prices = Prices(self._cluster, states, self._demand, self._starts)
            self._clock, self._builds, self._costs = self._cluster.clock, len(states.builds), {}
        return self._prices

    def _fade(self) -> None:
        """A pod counts half once about twice as many as the cluster has cards have followed it."""
        cards = sum(shape[0] * nodes for shape, nodes in self._cluster.shapes.items())
        half_life, new = max(2 * cards, 500), self._demand.seen - self._seen
        self._demand.fade(math.pow(0.5, min(new / half_life, 1)))
        self._seen = self._demand.seen


def _shape(needs: Needs) -> _Shape:
    asks = tuple((ask.cards, ask.memory_mib, ask.percent) for ask in running(needs.requests))
    return needs.resources.get("cpu", 0), needs.resources.get("memory", 0), asks


def _losses(prices: Prices, rows: Rows, shape: _Shape) -> Costs:
    """For each state, by how much its price falls if it takes the pod on its best cards.

    The arrays have the state before the pod at index 0, and after it at 1. With few rows it is the
    number of numpy calls that takes the time.
    """
    cpu, ram, asks = shape
    size, states = rows.size, len(rows.size)
    curve, weight = prices.curves_of(size), prices.card_weight(size)
    room = np.array([[rows.memory, rows.compute]] * 2)
    fits = (rows.cpu >= cpu) & (rows.ram >= ram)
    lefts, worths = [], []
    for cards, memory_mib, percent in asks or [(0, 0, 0)]:
        room[1, 0] -= memory_mib or np.floor(size * percent / 100)
        room[1, 1] -= percent
        holding = (room[1].min(axis=0) >= 0) & (size > 0)
        fits &= holding.sum(axis=1) >= cards
        if not fits.any():
            return np.full(states, _UNPRICED)
        left = percent_left(size, room[:, 0], room[:, 1])
        worth = weight * prices.flat[curve + left]
        loss = np.where(holding, worth[0] - worth[1] + _TIGHTEST_FIRST * left[0], np.inf)
        spared = np.ones(size.shape, np.bool_)
        spared[np.arange(states)[:, None], loss.argsort(axis=1)[:, :cards]] = False
        np.copyto(left[1], left[0], where=spared)
        np.copyto(worth[1], worth[0], where=spared)
        lefts.append(left)
        worths.append(worth)
        if len(lefts) < len(asks):
            room[:] = np.where(spared, room[0], room[1])
    left[0], worth[0] = lefts[0][0], worths[0][0]

    left, taken = left[:, fits], np.array([[0], [1]])
    before, after = prices.of(
        rows.build[fits],
        rows.cpu[fits] - taken * cpu,
        rows.ram[fits] - taken * ram,
        worth[:, fits].sum(axis=2),
        (left == 100).sum(axis=2),
    )
    costs: Numbers = np.full(states, _UNPRICED)
    costs[fits] = before - after + _FULLER_FIRST / 100 * left[0].sum(axis=1)
    return costs
