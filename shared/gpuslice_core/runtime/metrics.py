"""Help with Prometheus' metrics."""

from collections.abc import Iterable
from itertools import product

from prometheus_client import Counter


def start_at_zero(counter: Counter, *values_of_each_label: Iterable[str]) -> None:
    """A series that first appears at 1 shows no increase, so an alert would miss the first case."""
    for labels in product(*values_of_each_label):
        counter.labels(*labels)
