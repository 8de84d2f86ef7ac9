"""ResourceSlices, through which a DRA driver offers its devices."""

from gpuslice_core.kube.api import Api
from gpuslice_core.kube.listing import Kind
from gpuslice_core.kube.version import groups
from gpuslice_core.model.objects import Object
from gpuslice_core.model.record import Record

GROUP = "resource.k8s.io"


class _Spec(Record, frozen=True):
    node_name: str = ""


class Slice(Object, frozen=True):
    spec: _Spec = _Spec()


class _Resource(Record, frozen=True):
    name: str


class _Resources(Record, frozen=True):
    resources: tuple[_Resource, ...]


async def kind(api: Api) -> Kind[Slice] | None:
    """None where the API server does not serve them. Nearly every release has another version."""
    version = (await groups(api)).get(GROUP)
    if version in (None, "v1alpha2"):  # Its slices cannot be selected by driver.
        return None
    served = await api.get(path := f"/apis/{GROUP}/{version}", _Resources)
    if _Resource("resourceslices") not in served.resources:
        return None
    return Kind(f"{path}/resourceslices", Slice)
