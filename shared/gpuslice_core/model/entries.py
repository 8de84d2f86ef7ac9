"""What the ledger holds about one node, and about one waiting pod."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_core.model.booking import Booking
from gpuslice_core.model.node import Node
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.record import Record


class Rank(NamedTuple):
    """A pod's place in the line; the least goes first."""

    negated_priority: int
    created: int
    arrival: int  # Creation times are whole seconds. This orders the pods within one.


class Earmark(Record, frozen=True):
    """Room that is kept from later pods as it comes free, so that a large one gets its turn."""

    uid: str
    rank: Rank
    until: int
    booking: Booking


@dataclass(slots=True)
class NodeEntry:
    version: str
    node: Node | None  # None while bookings outlive their Node.
    bookings: dict[str, Booking] = field(default_factory=dict)
    earmark: Earmark | None = None


@dataclass(slots=True)
class Waiting:
    pod: Pod
    arrival: int
    revision: str = ""
    reason: str = ""
    not_before: float = 0

    @property
    def uid(self) -> str:
        return self.pod.ref.uid

    @property
    def rank(self) -> Rank:
        return Rank(-self.pod.priority, self.pod.created, self.arrival)
