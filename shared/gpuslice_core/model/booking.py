"""A booking: all that one pod holds on one node."""

from typing import NamedTuple

from msgspec.structs import replace

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.assignment import Assignment, Charge, charges, read_assignment
from gpuslice_core.model.card_filter import ANY_CARD, CardFilter
from gpuslice_core.model.eviction import preempted_for
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.mobility import Mobility
from gpuslice_core.model.objects import PodObject, PodRef
from gpuslice_core.model.pod import Pod, read_pod
from gpuslice_core.model.record import Record
from gpuslice_core.model.request import Request
from gpuslice_core.model.resources import Amounts
from gpuslice_core.model.selectors import HostPort
from gpuslice_core.model.topology import AffinityTerm

IDLE_PRIORITY = -(2**31) - 1  # Below any that a pod can have. No guarantee covers it.


class Booking(Record, frozen=True):
    pod: str  # namespace/name. A booking is filed under the pod's UID.
    created: int
    resources: Amounts
    requests: tuple[Request, ...] = ()
    allowed: CardFilter = ANY_CARD
    assignment: Assignment = {}
    cards: dict[str, Charge] = {}
    ports: tuple[HostPort, ...] = ()
    claims: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    anti_affinity: tuple[AffinityTerm, ...] = ()
    priority: int = 0
    owner: str = ""
    workload: str = ""
    gang: Membership | None = None
    resident: bool = False
    started: int = 0  # When it began to preempt, or else was reserved, or else was bound.
    terminating: bool = False
    preempted: bool = False  # A kube-scheduler is evicting it for another pod.
    preempted_for: str = ""  # A binder has marked it as the victim of the pod with this UID.
    problem: str = ""  # Why we cannot tell which cards the pod holds.
    lost: bool = False  # The problem is only that its assignment lacks cards.
    active_priority: int | None = None  # In a snapshot, its own while it ranks as idle.
    mobility: Mobility | None = None

    @property
    def namespace(self) -> str:
        return self.pod.partition("/")[0]

    @property
    def name(self) -> str:
        return self.pod.partition("/")[2]


class Placed(NamedTuple):
    """A booking, with its pod's UID and its node."""

    uid: str
    node: str
    booking: Booking

    @property
    def ref(self) -> PodRef:
        return PodRef(self.booking.namespace, self.booking.name, self.uid)


def booking_for(pod: Pod, assignment: Assignment, started: int = 0) -> Booking:
    needs = pod.needs
    return Booking(
        pod=str(pod.ref),
        created=pod.created,
        resources=needs.resources,
        requests=needs.requests,
        allowed=needs.allowed,
        assignment=assignment,
        cards=charges(assignment, needs.requests),
        ports=needs.ports,
        claims=pod.claims,
        labels=pod.labels,
        anti_affinity=needs.pod_rules.anti_affinity,
        priority=pod.priority,
        owner=pod.owner,
        workload=pod.workload,
        gang=pod.gang,
        resident=pod.resident,
        started=started,
        mobility=pod.mobility,
    )


def ranked(booking: Booking, is_idle: bool) -> Booking:
    if is_idle == (booking.active_priority is not None):
        return booking
    if booking.active_priority is None:
        return replace(booking, priority=IDLE_PRIORITY, active_priority=booking.priority)
    return replace(booking, priority=booking.active_priority, active_priority=None)


def read_booking(bound: PodObject) -> Booking:
    """The booking of a bound pod, whoever bound it. Only `started` differs from its reservation."""
    pod, text = read_pod(bound), bound.metadata.annotations.get(names.ASSIGNMENT)
    try:
        assignment = {} if text is None else read_assignment(text)
        problem = lost = _lost_cards(bound, pod, assignment)
    except InputError as error:
        assignment, problem, lost = {}, str(error), ""
    scheduled, disrupted = bound.condition("PodScheduled"), bound.condition("DisruptionTarget")
    return replace(
        booking_for(pod, assignment, (scheduled and scheduled.since) or pod.created),
        terminating=bound.terminating,
        preempted=bool(disrupted and disrupted.reason == "PreemptionByScheduler"),
        preempted_for=preempted_for(bound),
        problem=problem,
        lost=bool(lost),
    )


def with_given(booking: Booking, given: Booking) -> Booking:
    """A pod holds what it was first given, whatever its annotations say now, and that too."""
    cards = dict(booking.cards)
    for uuid, first in given.cards.items():
        now = cards.get(uuid, first)
        memory, compute = max(first.memory_mib, now.memory_mib), max(first.compute, now.compute)
        cards[uuid] = Charge(memory, compute, first.whole or now.whole)
    return replace(booking, cards=cards, problem="" if booking.lost else booking.problem)


def _lost_cards(bound: PodObject, pod: Pod, assignment: Assignment) -> str:
    """A pod that never had an assignment gets no card. One that runs, or that we bound, had one."""
    ours = bound.spec.scheduler_name in (names.STREAM_LANE, names.KUBE_LANE)
    if bound.status.phase == "Running" or (ours and bound.condition("PodScheduled")):
        for request in pod.needs.requests:
            if not assignment.get(request.container):
                return f"{names.ASSIGNMENT} has no cards for {request.container}"
    return ""
