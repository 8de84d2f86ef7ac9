"""The preemption that would let one pod run. `gpuslice make-room --output json` prints a `Room`."""

from msgspec import Struct, field

from gpuslice.survey import tables
from gpuslice.survey.cache import Cache
from gpuslice.survey.queue import QueueView
from gpuslice_core import preemption
from gpuslice_core.diagnosis.findings import Verdict
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Conflict
from gpuslice_core.model import names
from gpuslice_core.model.booking import ranked
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.eviction import Order, Victim, in_words
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import is_bindable, is_ours, read_pod
from gpuslice_core.model.text import counted, some_of
from gpuslice_core.scheduling.preempt.search import Preemption
from gpuslice_core.scheduling.queue.muster import Muster


class VictimView(Struct, rename="camel"):
    namespace: str
    name: str
    team: str
    priority: int
    charge_mib: int = field(name="chargeMiB")
    why: str


class Room(Struct):
    namespace: str
    name: str
    possible: bool
    summary: str
    node: str = ""
    victims: list[VictimView] = []
    evicted: bool = False
    gang: str = ""  # The name of the gang that the room is for.
    nodes: list[str] = []  # A gang may need several, of which `node` is the first.


async def make_room(api: Api, pod: PodObject, dry_run: bool) -> Room:
    if not (is_ours(pod) and is_bindable(pod)):
        raise InputError(f"{pod.ref} does not wait for gpuslice. See: gpuslice why {pod.ref}")
    cache, wanting = await Cache.taken(api), read_pod(pod)
    cache.forget(pod.metadata.uid)
    await tables.fill_namespaces(api, snapshot := cache.snapshot())
    if wanting.claims:
        await tables.fill_volumes(api, snapshot)
    view = await QueueView.taken(api, cache, wanting)
    waiting = view.unit_of(wanting)
    diagnosis, name = view.diagnose(wanting), (pod.ref.namespace, pod.ref.name)
    if diagnosis.verdict is Verdict.FITS:
        return Room(*name, True, f"Nothing need be evicted. {diagnosis.summary}")
    if not (found := view.preemption(waiting)):
        instead = move_that_would_help(view, waiting) or diagnosis.summary
        return Room(*name, False, f"{no_preemption(view, waiting)} {instead}")
    gang = view.queue.gang_of(waiting.uid)
    room = Room(*name, True, _plan_in_words(found, gang), found.nodes[0], nodes=found.nodes)
    room.gang = gang.member.name if gang else ""
    room.victims = [_victim_view(view, each) for each in found.victims]
    if found.victims and not dry_run:
        await _evict(api, Order(waiting.pod.ref, found.victims))
        room.evicted = True
    return room


def _plan_in_words(found: Preemption, gang: Muster | None) -> str:
    fits = f"{f'Its {gang}' if gang else 'It'} fits on {some_of(found.nodes)}"
    if not found.victims:
        return f"Nothing need be evicted. {fits} once pods there have stopped."
    return f"{fits} without {counted(len(found.victims), 'other pod' if gang else 'pod')}."


def no_preemption(view: QueueView, waiting: Waiting) -> str:
    team = view.snapshot.teams.of(waiting.pod.needs.namespace)
    if not waiting.pod.preempts:
        return "It evicts nobody, since its preemptionPolicy is Never."
    if team.budget.problems:
        return f"It evicts nobody, since {team.budget.problems[0]}"
    return "No eviction that it is entitled to would let it run."


def move_that_would_help(view: QueueView, waiting: Waiting) -> str:
    if found := view.move(waiting):
        return (
            f"It fits once gpuslice has moved {in_words(found.victims)}. That waits for the "
            "allocator's --move-after (by default 10m of running), and for disruption budgets."
        )
    if found := view.move(waiting, if_all_consented=True):
        return f"Let gpuslice move {in_words(found.victims)}, with {names.MOVABLE}=true."
    return ""


def _victim_view(view: QueueView, victim: Victim) -> VictimView:
    pod, holding = victim.pod, view.snapshot.teams.holding(victim.node, victim.pod.uid)
    priority = ranked(view.snapshot.nodes[victim.node].bookings[pod.uid], is_idle=False).priority
    charge = sum(holding.charges.values()) if holding else 0
    return VictimView(pod.namespace, pod.name, victim.team, priority, charge, victim.why)


async def _evict(api: Api, order: Order) -> None:
    """With the user's own rights. The queue's order then gives the pod the room."""
    try:
        if refusal := await preemption.first_refusal(api, order.victims):
            raise Outage(f"Nothing was evicted, since {refusal.pod} cannot be: {refusal.reason}")
        for victim in order.victims:
            if refusal := await preemption.evict(api, victim):
                raise Outage(f"Stopped at {refusal.pod}, which cannot be evicted: {refusal.reason}")
            await preemption.tell_victim(api, order, victim)
    except Conflict as conflict:
        raise Outage(f"A victim was replaced meanwhile. Run this again. {conflict}") from None
    await preemption.tell_preemptor(api, order)
