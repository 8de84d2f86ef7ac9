"""A booking: all that one pod holds on one node."""

from msgspec.structs import replace

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.assignment import Assignment, Charge, charges, read_assignment
from gpuslice_core.model.card_filter import ANY_CARD, CardFilter
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import Pod, read_pod
from gpuslice_core.model.record import Record
from gpuslice_core.model.request import Request
from gpuslice_core.model.resources import Amounts
from gpuslice_core.model.selectors import AntiAffinity, HostPort


class Booking(Record, frozen=True):
    pod: str  # namespace/name, for people. A booking is filed under the pod's UID.
    created: int
    resources: Amounts
    requests: tuple[Request, ...] = ()
    allowed: CardFilter = ANY_CARD
    assignment: Assignment = {}
    cards: dict[str, Charge] = {}
    ports: tuple[HostPort, ...] = ()
    anti_affinity: tuple[AntiAffinity, ...] = ()
    owner: str = ""
    resident: bool = False
    problem: str = ""  # Why we cannot tell which cards the pod holds.


def booking_for(pod: Pod, assignment: Assignment) -> Booking:
    return Booking(
        pod=str(pod.ref),
        created=pod.created,
        resources=pod.needs.resources,
        requests=pod.needs.requests,
        allowed=pod.needs.allowed,
        assignment=assignment,
        cards=charges(assignment, pod.needs.requests),
        ports=pod.needs.ports,
        anti_affinity=pod.anti_affinity,
        owner=pod.owner,
        resident=pod.resident,
    )


def read_booking(bound: PodObject) -> Booking:
    """The booking of a bound pod, whoever bound it. For one of ours it equals its reservation."""
    pod = read_pod(bound)
    try:
        assignment, problem = _assignment_of(bound, pod), ""
    except InputError as error:
        assignment, problem = {}, str(error)
    return replace(booking_for(pod, assignment), problem=problem)


def _assignment_of(bound: PodObject, pod: Pod) -> Assignment:
    text = bound.metadata.annotations.get(names.ASSIGNMENT)
    assignment = {} if text is None else read_assignment(text)
    # Without an assignment a pod is given no card. If it runs all the same, it has lost one.
    if bound.status.phase == "Running":
        for request in pod.needs.requests:
            if not assignment.get(request.container):
                raise InputError(f"{names.ASSIGNMENT} has no cards for {request.container}")
    return assignment
