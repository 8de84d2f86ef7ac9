"""Evictions and other clean-ups, read from the Events that they leave."""

import re
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from gpuslice.survey.lookup import REMOVALS
from gpuslice_core.model.objects import EventObject

SELECTOR = "source=gpuslice,type=Warning,reason!=FailedScheduling"
_REASONS = (*REMOVALS, "ReservationRevoked")
# What an eviction was for, as a pod's UID or a gang's key. Only programs need that.
_UID = re.compile(r" \([0-9a-f-]{36}\)|(?<=^Evicted with its gang) \(\S+\)")
_LONGEST_MESSAGE = 1000


class Eviction(Struct, order=True):
    time: int  # 0 if unknown.
    namespace: str
    name: str
    reason: str
    message: str
    uid: str  # The Event's.

    def names(self, node: str) -> bool:
        """Whether its message names the node. An Event has no field for that."""
        return node in self.message and node in (w.strip(".,:") for w in self.message.split())


def read_eviction(event: EventObject) -> Eviction | None:
    if event.reason not in _REASONS:
        return None
    pod, time = event.involved_object, 0
    with suppress(ValueError):
        time = int(datetime.fromisoformat(event.last_timestamp or "").timestamp())
    message = _UID.sub("", event.message[:_LONGEST_MESSAGE])
    return Eviction(time, pod.namespace, pod.name, event.reason, message, event.metadata.uid)
