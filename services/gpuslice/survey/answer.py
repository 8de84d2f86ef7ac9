"""What `gpuslice why --output json` prints, and the part of it that the pod alone tells."""

from msgspec import Struct

from gpuslice.survey import lookup
from gpuslice.survey.views import CardView, UseView
from gpuslice_core.diagnosis.findings import GangView, Near, Reason
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.assignment import Share
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import is_bindable, is_ours, read_pod
from gpuslice_core.model.report import Limit
from gpuslice_core.model.text import counted, some_of
from gpuslice_core.model.typos import typos


class WorkloadView(Struct):
    """With the names of its pods."""

    name: str  # Like Deployment/web.
    bound: list[str]
    waiting: list[str]
    finished: list[str]  # Also those that are being deleted.


class Answer(Struct):
    namespace: str
    name: str
    requests: list[str]
    condition: str  # What its scheduler last wrote.
    verdict: str = "unknown"
    summary: str = ""
    reasons: list[Reason] = []
    nearest: list[Near] = []
    help: list[str] = []
    node: str = ""
    cards: list[CardView] = []
    ahead: int = 0  # In the queue, and for the same cards.
    team: str = ""
    standing: str = ""  # "guaranteed" or "borrowed", where teams are set up.
    priority: int = 0
    nominated: str = ""  # The node.
    victims: list[str] = []  # Those that are being evicted for it, or else would have to be.
    preemption: str = ""  # What preemption does for it, or has done to it.
    gang: GangView | None = None
    limit: Limit | None = None  # What holds it to its share of a card.
    emptied: bool = False  # The reasons and the nearest nodes are those of an empty cluster.
    shares: list[Share] = []  # Its own part of each card.
    use: UseView | None = None
    workload: WorkloadView | None = None  # The one that was asked about.
    warnings: list[str] = []  # About how it, or its workload, is written.
    hidden: int = 0  # How many pods of other namespaces go by a number.


def is_judged(pod: PodObject) -> bool:
    """Whether the rest of the cluster has a bearing on its answer."""
    return not pod.finished if pod.spec.node_name else is_ours(pod) and is_bindable(pod)


async def from_the_pod(api: Api, pod: PodObject) -> Answer:
    """It takes no rights beyond the pod's namespace."""
    namespace, name = pod.metadata.namespace, pod.metadata.name
    requests = [str(request) for request in read_pod(pod).needs.requests]
    said = pod.unschedulable.message if pod.unschedulable else ""
    answer = Answer(namespace, name, requests, said, node=pod.spec.node_name)
    # The webhook warns of these too, but only whoever creates the pod: mostly a controller.
    answer.warnings = list(typos(pod.metadata.annotations, names.WRITTEN_BY_USERS))
    answer.priority, answer.nominated = pod.spec.priority, pod.status.nominated_node_name
    if mark := pod.condition(names.PREEMPTED):
        answer.preemption = mark.message
    elif pod.terminating:
        answer.preemption = await lookup.eviction_notice(api, pod.ref)
    if not is_judged(pod):
        answer.verdict, answer.summary = _left_alone(pod)
    elif answer.node:
        _add_booking(answer, pod)
    else:
        answer.summary = "It waits for a node."
    if answer.verdict == "foreign":
        answer.help = [
            f"To have gpuslice place it, ask for {names.MEMORY}, turn on the webhook's "
            f"--dialect for its resources, or set schedulerName: {names.STREAM_LANE}."
        ]
    return answer


def _add_booking(answer: Answer, pod: PodObject) -> None:
    booking = read_booking(pod)
    holds = counted(len(booking.cards), "card") if booking.cards else "no card"
    answer.verdict, answer.summary = "bound", f"It is bound to {answer.node}, and holds {holds}."
    answer.shares = [Share(uuid, c.memory_mib, c.compute) for uuid, c in booking.cards.items()]
    if booking.problem:
        answer.help.append(f"{booking.problem}. Its node takes no GPU pods until it is deleted.")
    elif booking.requests and not booking.cards:
        answer.help.append("gpuslice did not bind it, so it gets no card. Create it again.")
    elif pod.terminating:
        answer.help.append("It is terminating, and keeps its share until it is gone.")
    elif pod.status.phase == "Pending":
        describe = f"kubectl -n {answer.namespace} describe pod {answer.name}"
        answer.help.append(f"It is Pending on its node, past scheduling. See: {describe}")


def _left_alone(pod: PodObject) -> tuple[str, str]:
    if pod.finished:
        return "finished", f"It has {pod.status.phase.lower()}, and holds nothing."
    if pod.terminating:
        return "finished", "It is being deleted, and will get no node."
    if gates := [str(gate.get("name")) for gate in pod.spec.scheduling_gates]:
        return "gated", f"No scheduler looks at it until its gates are removed: {some_of(gates)}."
    extended = {key for each in pod.spec.containers for key in each.resources.limits if "/" in key}
    instead = f" It asks for {some_of(sorted(extended))}." if extended else ""
    belongs = f"belongs to {pod.spec.scheduler_name}"
    return "foreign", f"It asks gpuslice for nothing, and {belongs}.{instead}"
