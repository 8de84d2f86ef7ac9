"""A rollout that waits for itself: the new pod needs the room of an old one that waits for it."""

from collections.abc import Sequence

from gpuslice.survey.answer import Answer
from gpuslice.survey.cache import Bound
from gpuslice.survey.workloads import to_end_a_deadlock
from gpuslice_core.diagnosis.whatif import anywhere_without
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.text import some_of
from gpuslice_core.scheduling.state.snapshot import Snapshot


def add_deadlock(
    answer: Answer, snapshot: Snapshot, bound: Sequence[Bound], pod: Pod, owner: str
) -> None:
    if not (owner.startswith("Deployment/") and (old := _predecessors(bound, pod, owner))):
        return
    leaving = {each.ref.uid: each.node for each in bound if each.terminating}
    if anywhere_without(snapshot, pod, leaving):
        return
    placement = anywhere_without(snapshot, pod, leaving | {each.ref.uid: each.node for each in old})
    if not placement:
        return
    in_its_place = [each for each in old if each.node == placement.node]
    holders = sorted(str(each.ref) for each in in_its_place or old)
    answer.summary = (
        f"Its rollout is deadlocked: it needs the room of {some_of(holders)}, and {owner} stops no "
        "more old pods until a new one is ready."
    )
    answer.help.insert(0, to_end_a_deadlock(answer.namespace, owner))


def _predecessors(bound: Sequence[Bound], pod: Pod, owner: str) -> list[Bound]:
    """There are none while the rollout still moves: a pod is stopping, or a new one is starting."""
    old = []
    for each in bound:
        if (each.ref.namespace, each.owner) != (pod.ref.namespace, owner) or not each.booking:
            continue
        is_new = each.booking.owner == pod.owner
        if each.terminating or (is_new and not each.ready):
            return []
        if not is_new and each.booking.created <= pod.created:
            old.append(each)
    return old
