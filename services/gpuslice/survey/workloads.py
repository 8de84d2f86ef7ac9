"""Deployments, Jobs and their like: which pods they have, and what is amiss in them."""

from contextlib import suppress
from typing import NamedTuple

from gpuslice.survey import lookup
from gpuslice.survey.answer import WorkloadView
from gpuslice_core.diagnosis.findings import GangView
from gpuslice_core.kube import listing, notices
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, NotFound
from gpuslice_core.model import names
from gpuslice_core.model.objects import Condition, LabelSelector, Object, PodObject
from gpuslice_core.model.pod import is_bindable, owner_of, read_pod
from gpuslice_core.model.record import Record
from gpuslice_core.model.text import counted, is_name, some_of

_OLD_POD_FIRST = '{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}'


class _Spec(Record, frozen=True):
    template: Object
    selector: LabelSelector = LabelSelector()
    replicas: int | None = None
    suspend: bool = False
    parallelism: int | None = None  # These two are a Job's.
    completions: int | None = None


class _Status(Record, frozen=True):
    conditions: tuple[Condition, ...] = ()
    failed: int = 0  # A Job's pods, also those that were evicted.


class Workload(Object, frozen=True):
    spec: _Spec
    status: _Status = _Status()


class Kind(NamedTuple):
    name: str
    group: str
    short: str

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def everywhere(self) -> listing.Kind[Object]:
        return listing.Kind(f"/apis/{self.group}/v1/{self.plural}", Object)


_KINDS = (
    Kind("Deployment", "apps", "deploy"),
    Kind("StatefulSet", "apps", "sts"),
    Kind("DaemonSet", "apps", "ds"),
    Kind("Job", "batch", "job"),
)
# By each word that kubectl takes for them.
KINDS = {
    word + group: kind
    for kind in _KINDS
    for word in (kind.short, kind.name.lower(), kind.plural)
    for group in ("", f".{kind.group}")
}


async def read(api: Api, kind: Kind, namespace: str, name: str) -> Workload | None:
    """None if it is gone, or not ours to read. Its pods say most of what matters."""
    path = f"/apis/{kind.group}/v1/namespaces/{namespace}/{kind.plural}/{name}"
    with suppress(NotFound, Denied):
        return await api.get(path, Workload)
    return None


async def owning(api: Api, pod: PodObject) -> tuple[Kind, Workload] | None:
    said, _, name = owner_of(pod).partition("/")
    if not ((kind := KINDS.get(said.lower())) and is_name(name)):
        return None
    workload = await read(api, kind, pod.metadata.namespace, name)
    return (kind, workload) if workload else None


async def pods_of(
    api: Api, namespace: str, owner: str, workload: Workload | None
) -> list[PodObject]:
    """The one that most needs explaining comes first."""
    labels = workload.spec.selector.match_labels if workload else {}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    listed = listing.each(api, lookup.pods_in(namespace), labelSelector=selector)
    return sorted([pod async for pod in listed if owner_of(pod) == owner], key=_urgency)


def view(owner: str, pods: list[PodObject]) -> WorkloadView:
    found = WorkloadView(owner, [], [], [])
    for pod in sorted(pods, key=lambda pod: pod.metadata.name):
        live = found.bound if pod.spec.node_name else found.waiting
        (found.finished if pod.finished or pod.terminating else live).append(pod.metadata.name)
    return found


def warnings(kind: Kind, workload: Workload) -> list[str]:
    meta, who = workload.metadata, f"{kind.name}/{workload.metadata.name}"
    found = [
        f"{who} cannot create all of its pods: {condition.message}"
        for condition in workload.status.conditions
        if (condition.type, condition.status) == ("ReplicaFailure", "True")
    ]
    misplaced = sorted(
        key
        for key, value in meta.annotations.items()
        if key.startswith(names.PREFIX)
        and workload.spec.template.metadata.annotations.get(key) != value
    )
    if misplaced:
        where = "spec.template.metadata.annotations"
        if meta.controller and meta.controller.kind == "CronJob":
            where = f"spec.jobTemplate.{where} of CronJob/{meta.controller.name}"
        does, it = ("does", "it") if len(misplaced) == 1 else ("do", "them")
        found.append(f"{some_of(misplaced)} {does} nothing on {who} itself. Move {it} to {where}.")
    return found


def gang_warnings(workload: Workload, pod: PodObject, gang: GangView | None) -> list[str]:
    """For a Job that never has enough pods at once. `gang` is None if it is not ours to see."""
    spec, member = workload.spec, read_pod(pod).gang if is_bindable(pod) else None
    if spec.parallelism is None or not member:
        return []
    size, exist = (gang.size, len(gang.running + gang.waiting)) if gang else (member.size, 0)
    short = {
        field: count
        for field, count in (("parallelism", spec.parallelism), ("completions", spec.completions))
        if count is not None and count < size
    }
    if not short or exist >= size:
        return []
    figures = " and ".join(f"{field} {count}" for field, count in short.items())
    return [
        f"Job/{workload.metadata.name} has {figures}, so it never has the {size} pods that its "
        f"gang needs. Unless other workloads bring the rest, raise that to {size}, or lower the "
        "gang's size."
    ]


def may_be_deadlocked(owner: str, pods: list[PodObject]) -> bool:
    """By a Deployment's own pods: a new one finds no node, and no old one is stopping."""
    if not (owner.startswith("Deployment/") and pods[0].unschedulable):
        return False
    others = (pod for pod in pods if pod.metadata.controller != pods[0].metadata.controller)
    old = [pod for pod in others if pod.spec.node_name and not pod.finished]
    return bool(old) and not any(pod.terminating for pod in old)


def to_end_a_deadlock(namespace: str, owner: str) -> str:
    return (
        "Let an old pod go first: raise maxUnavailable, or use the strategy Recreate. From 0, that "
        f"is: kubectl -n {namespace} patch {owner.lower()} -p '{_OLD_POD_FIRST}'"
    )


async def why_none(api: Api, workload: Workload, who: str) -> list[str]:
    """Why none of its pods runs or waits, as far as it says."""
    spec, status, meta = workload.spec, workload.status, workload.metadata
    met = {each.type: each.message for each in status.conditions if each.status == "True"}
    if "Complete" in met:
        return [f"{who} is complete."]
    if "Failed" in met:
        return [f"{who} has failed: {met['Failed']}"]
    if spec.suspend:
        return [f"{who} is suspended."]
    if 0 in (spec.replicas, spec.parallelism):
        return [f"{who} is scaled to 0."]
    said = []
    if status.failed:
        said.append(
            f"{who} has lost {counted(status.failed, 'pod')} to failure or eviction, and a Job "
            "backs off before each new try. If gpuslice evicted one, an Event says why: "
            f"kubectl -n {meta.namespace} get events"
        )
    with suppress(Denied):
        if warning := await notices.last_warning(api, meta):
            said.insert(0, f"The last warning was: {warning.removesuffix('.')}.")
    return said


def _urgency(pod: PodObject) -> tuple[object, ...]:
    return (
        pod.finished or pod.terminating,
        bool(pod.spec.node_name),
        bool(pod.spec.scheduling_gates),
        pod.status.phase != "Pending",
        pod.metadata.creation_timestamp,
        pod.metadata.name,
    )
