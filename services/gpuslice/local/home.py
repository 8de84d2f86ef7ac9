"""Where a local cluster keeps the Secrets that an installation has in its own namespace."""

from gpuslice.local.nodes import create_all
from gpuslice_core.kube.api import Api

NAMESPACE = "kube-system"


async def create_secret(api: Api, name: str) -> None:
    """An empty one, as the chart makes them."""
    await create_all(api, f"/api/v1/namespaces/{NAMESPACE}/secrets", [{"metadata": {"name": name}}])
