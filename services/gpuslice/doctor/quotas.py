"""Quotas that no longer count anything, because the webhook translates what they name."""

from collections.abc import AsyncIterator

from gpuslice.doctor.finding import Finding, some
from gpuslice_core.dialects import TRANSLATED_BY_DEFAULT
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.objects import Object
from gpuslice_core.model.record import Record


class _Spec(Record, frozen=True):
    hard: dict[str, str] = {}


class _Quota(Object, frozen=True):
    spec: _Spec = _Spec()


async def check(api: Api) -> AsyncIterator[Finding]:
    theirs, ours = set(), set()
    async for quota in listing.each(api, listing.Kind("/api/v1/resourcequotas", _Quota)):
        for resource in (key.removeprefix("requests.") for key in quota.spec.hard):
            if resource in TRANSLATED_BY_DEFAULT:
                theirs.add(quota.metadata.namespace)
            elif resource.startswith(names.PREFIX):
                ours.add(quota.metadata.namespace)
    if unlimited := sorted(theirs - ours):
        yield Finding(
            "quotas",
            "warning",
            f"The GPU quota of {some(unlimited)} does not count pods that gpuslice takes over.",
            f"Add requests.{names.MEMORY} to it, as a quantity like 30Gi.",
        )
