"""Finding the pod that a user names, or what became of it."""

from contextlib import suppress
from typing import Any

from gpuslice_core.errors import InputError
from gpuslice_core.kube import listing, notices, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, NotFound
from gpuslice_core.model.objects import PodObject, PodRef
from gpuslice_core.model.text import some_of

# The reasons of the Events that gpuslice leaves on a pod that it evicts or deletes.
REMOVALS = (
    *("Preempted", "Moved", "GangEvicted", "EvictedForOveruse"),
    *("NodeVanished", "NodeOutOfService"),
)


def pods_in(namespace: str) -> listing.Kind[PodObject]:
    return listing.Kind(f"/api/v1/namespaces/{namespace}/pods", PodObject)


async def find(api: Api, namespace: str, name: str) -> PodObject:
    try:
        return await api.get(pods.path(PodRef(namespace, name, "")), PodObject)
    except NotFound:
        raise InputError(
            f"There is no pod {name} in the namespace {namespace}. -A looks in all. "
            "A workload goes by its kind, like deploy/NAME or job/NAME."
        ) from None


async def namespace_of(
    api: Api, name: str, kind: listing.Kind[Any] = listing.PODS, noun: str = "pod"
) -> str:
    named = listing.each(api, kind, fieldSelector=f"metadata.name={name}")
    found: list[str] = [each.metadata.namespace async for each in named]
    if len(found) != 1:
        raise InputError(
            f"There is a {noun} {name} in {some_of(found)}. Choose one with -n."
            if found
            else f"There is no {noun} {name} in any namespace."
        )
    return found[0]


async def eviction_notice(api: Api, pod: PodRef) -> str:
    """Why gpuslice removed the pod, from an Event, which outlives it by an hour.

    Without a UID, it is the last notice of any pod of that name.
    """
    own = f"involvedObject.name={pod.name}" + f",involvedObject.uid={pod.uid}" * bool(pod.uid)
    said = [("", "")]
    with suppress(Denied):
        async for event in notices.matching(api, pod.namespace, own):
            if event.reason in REMOVALS:
                said.append((event.last_timestamp or "", event.message))
    return max(said)[1]
