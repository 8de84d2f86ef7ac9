"""Counters of GPU-seconds that can be summed exactly, long after their process has gone.

PromQL's `increase` guesses at both ends of a series, and misses a reset that was outgrown between
two scrapes. So a series here never resets: it starts at zero under an ID of its own, which also
tells when that was. Two series with the same ID are copies, whoever scraped them.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from gpuslice_core.model.assignment import Charge
from gpuslice_core.model.inventory import Card


class Metric(NamedTuple):
    name: str
    meaning: str


class Account(NamedTuple):
    """Whose GPU-seconds, and on what."""

    namespace: str
    team: str
    model: str


TERM = Metric("gpuslice_counted_seconds_total", "For how long a leader has counted bookings.")
BOOKED = Metric("gpuslice_booked_gpu_seconds_total", "Cards booked, by the pods' charges.")
MEASURED = Metric("gpuslice_measured_gpu_seconds_total", "Booked, while the use was known.")
USED = Metric("gpuslice_used_gpu_seconds_total", "The larger of the memory and compute in use.")
BUSY = Metric("gpuslice_busy_gpu_seconds_total", "The compute in use.")

SERIES_ID = "series_id"  # A label: the Unix time at which it was zero, a dash, and a random part.
LINGER = 3600  # A series is served this long after its last count, so that the end is scraped.


def born(series_id: str) -> float:
    return float(series_id.partition("-")[0])


def model_of(card: Card) -> str:
    """Prometheus takes an empty label for none."""
    return card.model or "unknown"


def part_of(card: Card, charge: Charge) -> float:
    """From 0 to 1, by the rule of budgets: the larger of the memory and the compute share."""
    memory = charge.memory_mib / card.memory_mib if card.memory_mib else 0
    return 1 if charge.whole else min(max(memory, charge.compute / 100), 1)


@dataclass
class _Series:
    labels: tuple[str, ...]
    values: Sequence[float]  # One for each metric.
    counted_to: float


class Counters(Collector):
    def __init__(self, metrics: Sequence[Metric], labels: Sequence[str] = ()) -> None:
        self._metrics, self._labels = metrics, (*labels, SERIES_ID)
        self._served: dict[str, _Series] = {}  # By ID.
        self._open: dict[tuple[str, ...], str] = {}  # The ID under which these labels are counted.
        self._pruned_at = 0.0

    def add(
        self, labels: tuple[str, ...], rates: Sequence[float], start: float, end: float
    ) -> None:
        """Count from `start` to `end`, at a rate for each metric."""
        if abs(end - self._pruned_at) > LINGER / 10:
            self._prune(end)
        if labels not in self._open:
            new = self._open[labels] = f"{start:.3f}-{secrets.token_hex(4)}"
            self._served[new] = _Series((*labels, new), [0] * len(rates), start)
        series = self._served[self._open[labels]]
        pairs = zip(series.values, rates, strict=True)
        series.values = [value + rate * (end - start) for value, rate in pairs]
        series.counted_to = end

    def close(self) -> None:
        """End all series. Whatever is counted next starts new ones."""
        self._open.clear()

    def collect(self) -> Iterator[CounterMetricFamily]:
        served = list(self._served.values())  # A scrape runs in a thread.
        oldest = time.time() - LINGER
        for at, (name, meaning) in enumerate(self._metrics):
            family = CounterMetricFamily(name, meaning, labels=self._labels)
            for series in served:
                if series.counted_to > oldest:
                    family.add_metric(series.labels, series.values[at])
            yield family

    def _prune(self, now: float) -> None:
        self._pruned_at = now
        self._served = {k: s for k, s in self._served.items() if s.counted_to > now - LINGER}
        self._open = {labels: k for labels, k in self._open.items() if k in self._served}
