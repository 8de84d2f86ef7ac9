"""Quotas that no longer count anything, because the webhook translates what they name."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress

from gpuslice.doctor.finding import Finding
from gpuslice_core.dialects import DIALECTS, TRANSLATED_BY_DEFAULT, nvidia
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Refused
from gpuslice_core.model import names
from gpuslice_core.model.objects import Object
from gpuslice_core.model.record import Record
from gpuslice_core.model.text import some_of

_THEIRS = {resource for dialect in DIALECTS.values() for resource in dialect.resources}


class _Spec(Record, frozen=True):
    hard: dict[str, str] = {}


class _Quota(Object, frozen=True):
    spec: _Spec = _Spec()


async def check(api: Api) -> AsyncIterator[Finding]:
    theirs, ours = defaultdict[str, set[str]](set), set()
    async for quota in listing.each(api, listing.Kind("/api/v1/resourcequotas", _Quota)):
        for key in quota.spec.hard:
            if (resource := key.removeprefix("requests.").removeprefix("limits.")) in _THEIRS:
                theirs[resource].add(quota.metadata.namespace)
            elif key.startswith(f"requests.{names.PREFIX}"):
                ours.add(quota.metadata.namespace)
    for resource, namespaces in sorted(theirs.items()):
        if (unlimited := sorted(namespaces - ours)) and await _is_translated(api, resource):
            instead = names.GPU if resource == nvidia.GPU else f"{names.MEMORY}, like 30Gi,"
            yield Finding(
                "quotas",
                "warning",
                f"The GPU quota of {some_of(unlimited)} does not count pods that gpuslice takes "
                f"over: it is on {resource}.",
                f"Add requests.{instead} to it.",
            )


async def _is_translated(api: Api, resource: str) -> bool:
    """The webhook is asked. Where none answers, this is what one will do once it is installed."""
    with suppress(Refused, Outage):
        if await pods.is_routed(api):
            pod = await pods.dry_run(api, {resource: "100" if resource != nvidia.GPU else "1"})
            return resource not in pod.spec.containers[0].resources.limits
    return resource in TRANSLATED_BY_DEFAULT
