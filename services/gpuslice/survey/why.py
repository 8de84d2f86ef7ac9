"""All there is to say about one pod, worked out from the cluster."""

import time

from gpuslice.survey import rollouts, status, tables
from gpuslice.survey.answer import Answer, from_the_pod, is_judged
from gpuslice.survey.cache import Cache
from gpuslice.survey.hiding import without_others
from gpuslice.survey.queue import QueueView
from gpuslice.survey.room import move_that_would_help, no_preemption
from gpuslice.survey.views import standing
from gpuslice_core.diagnosis.findings import Verdict
from gpuslice_core.diagnosis.gangs import gang_views
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied
from gpuslice_core.model import names
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.eviction import in_words
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.lane import kube_lane_features
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import Pod, owner_of, read_pod
from gpuslice_core.model.report import Layer, Limit, Limits, Report
from gpuslice_core.model.text import age, some_of
from gpuslice_core.scheduling.state.snapshot import Snapshot


async def why(api: Api, pod: PodObject) -> Answer:
    """It lists as little as the answer needs."""
    if pod.spec.node_name and not await _depends_on_other_nodes(api, pod):
        return await why_from(api, await Cache.of_node(api, pod.spec.node_name), pod)
    return await why_from(api, await Cache.taken(api), pod)


async def why_from(api: Api, cache: Cache, pod: PodObject, *, discreet: bool = False) -> Answer:
    """It lists neither nodes nor pods, and leaves the cache as it is.

    It lists namespaces and PodGroups if it may. For a pod with claims it must list the volume
    tables, or else raises `Denied`. A `discreet` answer names no pod of another namespace.
    """
    answer = await from_the_pod(api, pod)
    async with cache.borrowed() as own:
        known = own.refs() if discreet else []
        if is_judged(pod):
            await (_bound if answer.node else _waiting)(api, own, pod, answer)
    return without_others(answer, known) if discreet else answer


async def _depends_on_other_nodes(api: Api, bound: PodObject) -> bool:
    """A gang's state depends on other nodes, and so does a standing under a guarantee."""
    booking, snapshot = read_booking(bound), Snapshot()
    await tables.fill_namespaces_if_allowed(api, snapshot)
    return bool(
        booking.gang or (booking.cards and snapshot.teams.of(booking.namespace).budget.guarantee)
    )


async def _bound(api: Api, cache: Cache, pod: PodObject, answer: Answer) -> None:
    booking, node = read_booking(pod), answer.node
    await cache.pods.apply([(pod, False)])  # The cache may not have seen the Binding yet.
    if not (view := status.node_view(cache, node)):
        answer.help = [f"Node {node} no longer exists. gc deletes the pod after its grace."]
    else:
        answer.cards = [card for card in view.cards if card.uuid in booking.cards]
        if booking.cards and not all(request.whole for request in booking.requests):
            _add_limit(answer, cache.nodes.items[node].report, pod)
    _add_use(answer)
    snapshot = cache.snapshot()
    await tables.fill_namespaces_if_allowed(api, snapshot)
    holding = snapshot.teams.configured and snapshot.teams.holding(node, pod.metadata.uid)
    if not (holding or booking.gang):
        return
    queue = await QueueView.taken(api, cache)
    _add_gang(answer, queue, booking.gang)
    if holding and not holding.leaving:
        is_guaranteed = queue.standings.is_guaranteed(pod.metadata.uid, holding)
        answer.team, answer.standing = holding.team, standing(is_guaranteed)


async def _waiting(api: Api, cache: Cache, pod: PodObject, answer: Answer) -> None:
    # It may have been bound since it was read, and must not stand in its own way.
    cache.forget(pod.metadata.uid)
    waiting = read_pod(pod)
    await _fill_catalog(api, cache.snapshot(), waiting)
    view = await QueueView.taken(api, cache, waiting)
    found = view.diagnose(waiting, cache.terminating())
    _add_rank(answer, view, waiting, found.verdict)
    _add_gang(answer, view, waiting.gang)
    answer.verdict, answer.summary = found.verdict, found.summary
    answer.reasons, answer.nearest, answer.help = found.reasons, found.nearest, found.help
    answer.emptied = found.emptied
    if found.verdict is Verdict.WAIT and not answer.victims:
        answer.help += filter(None, [move_that_would_help(view, view.unit_of(waiting))])
        if not answer.gang:
            rollouts.add_deadlock(answer, view.snapshot, cache.bound(), waiting, owner_of(pod))
    _add_scheduler(answer, pod, bool(waiting.claims))


def _add_scheduler(answer: Answer, pod: PodObject, has_claims: bool) -> None:
    """What the diagnosis cannot know: who else judges the pod, and whether anybody does."""
    features, scheduler = kube_lane_features(pod.spec), pod.spec.scheduler_name
    features += ["volume claims"] * has_claims
    if scheduler not in (names.STREAM_LANE, names.KUBE_LANE):
        answer.help.insert(
            0,
            f"Its schedulerName is {scheduler}. Unless that calls gpuslice's extender, the webhook "
            f"missed the pod: create it again with schedulerName: {names.STREAM_LANE}.",
        )
    elif scheduler == names.KUBE_LANE and (features or answer.condition):
        if answer.verdict == Verdict.FITS and answer.condition:
            answer.verdict = Verdict.UNKNOWN
            answer.summary = "There is room for it, but kube-scheduler has refused it."
        judged = f"its {some_of(features)}" if features else "it too"
        answer.help.append(f"kube-scheduler judges {judged}: see the condition.")
    elif answer.verdict == Verdict.FITS:
        answer.help += [
            "That room may just have come free, or be reserved or kept for another pod.",
            "If it stays like this, see whether the services work: gpuslice doctor",
        ]


def _add_use(answer: Answer) -> None:
    holders = (holder for card in answer.cards for holder in card.pods)
    own = (h.use for h in holders if (h.namespace, h.name) == (answer.namespace, answer.name))
    answer.use = use = next(own, None)
    if use and use.idle_since:
        answer.summary += f" It has been idle for {age(time.time() - use.idle_since)}."
    if use and use.forfeit:
        answer.summary += f" That is past its {names.IDLE_AFTER}, so it is the first to go."
        answer.help.append("It runs until another pod needs its room. Work gives it its rank back.")


def _add_limit(answer: Answer, report: Report, pod: PodObject) -> None:
    if report.limits is Limits.OFF:
        answer.limit = Limit(Layer.NONE, "its node's agent has --limits=off")
    elif limit := report.limited.get(pod.metadata.uid):
        answer.limit = limit
        if limit.over_budget:
            answer.help.append(f"It wanted more than it booked. Raise {names.MEMORY}.")
        if limit.card_full:
            answer.help.append(
                "It kept to its budget, but the card was full: something on it is not limited, or "
                "the agent's --context-size is too small."
            )


def _add_gang(answer: Answer, view: QueueView, member: Membership | None) -> None:
    if member:
        waiting = (each.pod for each in view.queue.members(member.key))
        answer.gang = gang_views(view.snapshot, waiting).get(member.key)


def _add_rank(answer: Answer, view: QueueView, pod: Pod, verdict: Verdict) -> None:
    snapshot, waiting = view.snapshot, view.unit_of(pod)
    gang = view.queue.gang_of(pod.ref.uid)
    who = f"Its {gang}" if gang else "It"
    if not (gang and gang.problem):  # Such a gang has no turn to wait for.
        answer.ahead = view.ahead_of(waiting)
    if snapshot.teams.configured:
        answer.team = snapshot.teams.name_of(pod.needs.namespace)
        answer.standing = standing(not waiting.rank.borrowed)
    if verdict is not Verdict.WAIT:
        return
    infos = [snapshot.by_position[at] for at in snapshot.holders(("preempted for", waiting.uid))]
    if infos:
        bookings = (booking for info in infos for booking in info.bookings.values())
        answer.victims = sorted(b.pod for b in bookings if b.preempted_for == waiting.uid)
        answer.nominated = answer.nominated or infos[0].name
        answer.preemption = (
            f"{who} has preempted {some_of(answer.victims)}, and starts once that room is free."
        )
    elif not (found := view.preemption(waiting)):
        if pod.priority > 0 or not waiting.rank.borrowed:
            answer.preemption = no_preemption(view, waiting)
    elif found.victims:
        answer.victims = [str(victim.pod) for victim in found.victims]
        answer.preemption = (
            f"{who} may preempt {in_words(found.victims)}. If that does not happen, "
            "a disruption budget forbids it, or --preemption is not on."
        )


async def _fill_catalog(api: Api, snapshot: Snapshot, pod: Pod) -> None:
    """Only with the tables that this pod's fit depends on."""
    await tables.fill_namespaces_if_allowed(api, snapshot)
    try:
        if pod.claims:
            await tables.fill_volumes(api, snapshot)
    except Denied:
        if not pod.kube_lane:  # There, kube-scheduler's condition tells of volumes.
            raise
