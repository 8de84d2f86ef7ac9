"""An assignment: the cards that each container of a pod got, and what that costs each card."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.inventory import Mebibytes, Uuid
from gpuslice_core.model.record import Record, encode
from gpuslice_core.model.request import Request
from gpuslice_core.model.resources import Role, peak


class Share(Record, frozen=True, omit_defaults=False):
    """One container's part of one card."""

    uuid: Uuid
    memory_mib: Mebibytes = field(name="memoryMiB")
    compute: Annotated[int, Meta(ge=0, le=100)] = 0


Assignment = dict[str, tuple[Share, ...]]


class Charge(Record, frozen=True):
    """One pod's part of one card."""

    memory_mib: int = field(name="memoryMiB")
    compute: int
    whole: bool = False  # Keeps the card unshared even if its inventory later shows more memory.


class _Annotation(Record, frozen=True):
    v: Literal[1]
    containers: Assignment


def read_assignment(text: str) -> Assignment:
    try:
        return msgspec.json.decode(text, type=_Annotation).containers
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{names.ASSIGNMENT} cannot be read: {error!s:.200}") from None


def write_assignment(assignment: Assignment) -> str:
    return encode(_Annotation(1, assignment)).decode()


def charges(assignment: Assignment, requests: tuple[Request, ...]) -> dict[str, Charge]:
    """The pod's charge on each card: its peak, as init containers and sidecars come and go."""
    if len(requests) == len(assignment) == 1:  # Nearly every pod. It has no peak to find.
        own = assignment.get(requests[0].container, ())
        if len(own) == 1:
            return {own[0].uuid: Charge(own[0].memory_mib, own[0].compute, requests[0].whole)}
    # A container that is assigned cards without asking for any counts as running throughout.
    asked = {request.container: request.role for request in requests}
    roles = {name: Role.MAIN for name in assignment if name not in asked} | asked
    shares = [(role, share) for name, role in roles.items() for share in assignment.get(name, ())]
    memory = peak((role, {share.uuid: share.memory_mib}) for role, share in shares)
    compute = peak((role, {share.uuid: share.compute}) for role, share in shares)
    whole = {s.uuid for r in requests if r.whole for s in assignment.get(r.container, ())}
    return {uuid: Charge(memory[uuid], compute[uuid], uuid in whole) for uuid in memory}
