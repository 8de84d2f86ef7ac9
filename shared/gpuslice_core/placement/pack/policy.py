"""Choosing by price, and computing as few prices as possible."""

import math

import numpy as np

from gpuslice_core.model.card_filter import CardFilter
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

    def node_costs(self, needs: Needs) -> Costs:
        if not self._states.fits():
            self._states, self._prices = States(self._cluster), None
        states = self._states
        states.update()
        prices = self._current_prices()
        cpu, ram = needs.resources.get("cpu", 0), needs.resources.get("memory", 0)
        asks = running(needs.requests)
        shape = cpu, ram, tuple((ask.cards, ask.memory_mib, ask.percent) for ask in asks)
        costs = self._costs.get(shape, np.zeros(0))
        if len(costs) < len(states):
            if len(self._costs) > _MOST_SHAPES:
                self._costs.clear()
            new = _losses(prices, states.rows(len(costs)), cpu, ram, asks)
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


def _losses(prices: Prices, rows: Rows, cpu: int, ram: int, asks: list[Request]) -> Costs:
    """For each state, by how much its price falls if it takes the pod on its best cards."""
    size, memory, compute = rows.size, rows.memory, rows.compute
    curve, weight = prices.curves_of(size), prices.card_weight(size)
    left = left_before = percent_left(size, memory, compute)
    worths = worths_before = weight * prices.flat[curve + left]
    fits = (rows.cpu >= cpu) & (rows.ram >= ram)
    for ask in asks:
        memory_after = memory - (ask.memory_mib or np.floor(size * ask.percent / 100))
        compute_after = compute - ask.percent
        holding = (memory_after >= 0) & (compute_after >= 0) & (size > 0)
        fits &= holding.sum(axis=1) >= ask.cards
        left_after = percent_left(size, memory_after, compute_after)
        worths_after = weight * prices.flat[curve + left_after]
        loss = np.where(holding, worths - worths_after + _TIGHTEST_FIRST * left, np.inf)
        taken = np.zeros(size.shape, np.bool_)
        taken[np.arange(len(size))[:, None], loss.argsort(axis=1)[:, : ask.cards]] = True
        left, worths = np.where(taken, left_after, left), np.where(taken, worths_after, worths)
        if ask is not asks[-1]:
            memory = np.where(taken, memory_after, memory)
            compute = np.where(taken, compute_after, compute)

    costs: Numbers = np.full(len(size), _UNPRICED)
    if len(at := np.flatnonzero(fits)):
        # Before and after are priced in one call: with few rows, the calls are what takes time.
        def both(before: Numbers, after: Numbers) -> Numbers:
            return np.concatenate((before[at], after[at]))

        price = prices.of(
            np.tile(rows.build[at], 2),
            both(rows.cpu, rows.cpu - cpu),
            both(rows.ram, rows.ram - ram),
            both(worths_before, worths).sum(axis=1),
            (np.concatenate((left_before[at], left[at])) == 100).sum(axis=1),
        )
        free_cards = left_before[at].sum(axis=1) / 100
        costs[at] = price[: len(at)] - price[len(at) :] + _FULLER_FIRST * free_cards
    return costs
