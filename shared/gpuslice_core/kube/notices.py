"""Reading what Events say. events.py writes them."""

from collections.abc import AsyncIterator

from gpuslice_core.kube.api import Api
from gpuslice_core.kube.listing import Kind, each
from gpuslice_core.model.objects import EventObject, Metadata


def matching(api: Api, namespace: str, selector: str) -> AsyncIterator[EventObject]:
    kind = Kind(f"/api/v1/namespaces/{namespace}/events", EventObject)
    return each(api, kind, fieldSelector=selector)


async def last_warning(api: Api, about: Metadata) -> str:
    """Why a pod's sandbox cannot be made shows nowhere else."""
    own = f"involvedObject.uid={about.uid},type=Warning"
    said = [event.message async for event in matching(api, about.namespace, own)]
    return said[-1] if said else ""
