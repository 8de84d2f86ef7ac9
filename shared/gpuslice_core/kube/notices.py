"""Reading what Events say. events.py writes them."""

from gpuslice_core.kube.api import Api
from gpuslice_core.kube.listing import Kind, each
from gpuslice_core.model.objects import EventObject, Metadata


async def last_warning(api: Api, about: Metadata) -> str:
    """Why a pod's sandbox cannot be made shows nowhere else."""
    kind = Kind(f"/api/v1/namespaces/{about.namespace}/events", EventObject)
    own = f"involvedObject.uid={about.uid},type=Warning"
    said = [event.message async for event in each(api, kind, fieldSelector=own)]
    return said[-1] if said else ""
