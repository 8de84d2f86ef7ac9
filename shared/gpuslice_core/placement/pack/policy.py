"""Choosing by price, and computing as few prices as possible."""

import math

import numpy as np

from gpuslice_core.model.card_filter import ANY_CARD, CardFilter
from gpuslice_core.model.pod import Needs
from gpuslice_core.model.request import Request
from gpuslice_core.model.resources import Amounts
from gpuslice_core.placement.cluster import Cluster
from gpuslice_core.placement.pack.demand import Demand, running
from gpuslice_core.placement.pack.prices import Prices
from gpuslice_core.placement.pack.states import Rows, States
from gpuslice_core.placement.pack.worth import Curve
from gpuslice_core.placement.room import Space
from gpuslice_core.placement.table import Costs, grown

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
        self._costs: dict[_Shape, tuple[int, Costs]] = {}  # By state, for so many states.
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
        cpu, ram, asks = shape = _shape(needs)
        known, costs = self._costs.get(shape) or (0, np.zeros(0))
        if known < len(states):
            if len(self._costs) > _MOST_SHAPES:
                self._costs.clear()
            if len(costs) < len(states):
                costs = grown(costs, (len(states) + 256,), _UNPRICED)
            hopeful = states.with_at_least(known, cpu, ram, *(max(asks)[1:] if asks else (0, 0)))
            if len(hopeful):
                costs[hopeful] = _losses(prices, states.rows(hopeful), shape)
            self._costs[shape] = len(states), costs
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
    """For each state, how far its price falls with the pod on its best cards.

    There are usually few new states, and then it is the number of numpy calls that takes the time.
    """
    cpu, ram, asks = shape
    memory, compute, left = rows.memory, rows.compute, rows.left
    worth, each = prices.flat[rows.point], np.arange(len(rows.build))
    # Each state's node before the pod, and after it.
    nodes = np.array([(rows.cpu, rows.ram, np.add.reduce(worth), rows.empties)] * 2)
    cpu_after, ram_after, room_after, empties_after = nodes[1]
    cpu_after -= cpu
    ram_after -= ram
    for number, (cards, memory_mib, percent) in enumerate(asks, 1):
        less_memory = memory - (memory_mib or np.floor(rows.size * percent / 100))
        less_compute = compute - percent
        share = np.minimum(less_memory * 100 / rows.size, less_compute)
        less = np.minimum(np.maximum(share + 0.5, 0.0), 99.0).astype(np.intp)
        loss = worth - prices.flat[rows.curve + less]
        loss[share < 0] = _UNPRICED  # If such a card is among the best, the price falls as far.
        order = loss + _TIGHTEST_FIRST * left
        for card in order.argsort(axis=0)[:cards] if cards > 1 else [order.argmin(axis=0)]:
            best = card, each
            room_after -= loss[best]
            empties_after -= left[best] == 100
            if number < len(asks):
                memory[best], compute[best] = less_memory[best], less_compute[best]
                worth[best], left[best] = worth[best] - loss[best], less[best]
        if cards > len(worth):
            room_after -= _UNPRICED
    before, after = prices.of(rows.build, *nodes.swapaxes(0, 1))
    falls: Costs = np.minimum(before - after + _FULLER_FIRST / 100 * rows.total_left, _UNPRICED)
    return falls
