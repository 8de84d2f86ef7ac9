"""`why` for a user: from the quickest source that their rights allow."""

from gpuslice.survey import lookup, workloads
from gpuslice.survey.answer import Answer, from_the_pod, is_judged
from gpuslice.survey.remote import Remote
from gpuslice_core.errors import InputError
from gpuslice_core.kube import rights
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, Unauthenticated
from gpuslice_core.model.objects import PodObject, PodRef

_TO_SEE_ALL = (rights.Right("list", "nodes"), rights.Right("list", "pods"))


async def about_pod(api: Api, remote: Remote | None, namespace: str, name: str) -> Answer:
    try:
        pod = await lookup.find(api, namespace, name)
    except InputError:
        if not (notice := await lookup.eviction_notice(api, PodRef(namespace, name, ""))):
            raise
        return Answer(namespace, name, [], "", "evicted", "It was evicted.", preemption=notice)
    owner = await workloads.owning(api, pod)
    answer = await _answer(api, remote, pod)
    if owner:
        kind, workload = owner
        answer.warnings += workloads.warnings(kind, workload)
        answer.warnings += workloads.gang_warnings(workload, pod, answer.gang)
    return answer


async def about_workload(
    api: Api, remote: Remote | None, kind: workloads.Kind, namespace: str, name: str
) -> Answer | None:
    """The answer of the pod that most needs one. None if there is no trace of the workload."""
    owner, workload = f"{kind.name}/{name}", await workloads.read(api, kind, namespace, name)
    if pods := await workloads.pods_of(api, namespace, owner, workload):
        answer = await _answer(api, remote, pods[0])
        is_unexplained = answer.verdict == "unknown" and not answer.reasons
        if is_unexplained and workloads.may_be_deadlocked(owner, pods):
            advice = workloads.to_end_a_deadlock(namespace, owner)
            answer.help.insert(0, f"If it needs an old pod's room, the rollout is stuck. {advice}")
    elif workload:
        answer = Answer(namespace, "", [], "", "empty", "It has no pods.")
    else:
        return None
    answer.workload = workloads.view(owner, pods)
    if workload and not (answer.workload.bound or answer.workload.waiting):
        causes = await workloads.why_none(api, workload, owner if pods else "It")
        answer.summary = " ".join([answer.summary, *causes])
    answer.warnings += workloads.warnings(kind, workload) if workload else []
    if workload and pods:
        answer.warnings += workloads.gang_warnings(workload, pods[0], answer.gang)
    return answer


async def _answer(api: Api, remote: Remote | None, pod: PodObject) -> Answer:
    if not is_judged(pod):
        return await from_the_pod(api, pod)
    told = await remote.why(pod) if remote else None
    # One who may see the hidden names gets them, the slow way.
    if told and (not told.hidden or await rights.missing(api, _TO_SEE_ALL)):
        return told
    from gpuslice.survey.why import why  # Only this way needs the scheduler's code, and numpy.

    try:
        return await why(api, pod)
    except Unauthenticated:
        raise
    except Denied as denial:
        if told:
            return told
        answer = await from_the_pod(api, pod)
        lacking = "Who shares its cards" if answer.node else "What would help"
        remedy = "Without it, ask the pool's owner to turn on dashboard.answers."
        answer.help.append(
            f"{lacking} takes the right to list nodes and all pods. {remedy}"
            if await rights.missing(api, _TO_SEE_ALL)
            else f"{lacking} takes another right. {denial}"
        )
        return answer
