"""Surveying the cluster for a command: once, or each time that it changes.

The cache is imported late: an answer from the dashboard needs neither it, numpy nor a server.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from gpuslice.cli.running import warn
from gpuslice.survey.remote import Remote
from gpuslice.survey.routes import route
from gpuslice.survey.views import Survey
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Denied, NotFound, Unauthenticated
from gpuslice_core.model.text import plain
from gpuslice_core.runtime.timing import Every

if TYPE_CHECKING:
    from gpuslice.survey.cache import Cache

_PACE = 0.5
_GROUPS_SECONDS = 10  # PodGroups are not watched, but listed: for a new gang, and this often.


async def remote_for(api: Api, flags: Mapping[str, Any]) -> Remote | None:
    if flags["direct"]:
        return None
    way = await route(api, flags["installed_in"])
    return Remote(api, way, lambda problem: warn(plain(problem)))


async def survey(api: Api, namespace: str = "", remote: Remote | None = None) -> Survey:
    """Of one namespace, or else of all."""
    if not (remote and (found := await remote.survey(namespace))):
        from gpuslice.survey.status import surveyed

        found = _scoped(await surveyed(api, await _taken(api, namespace)), namespace)
    if namespace and not found.namespaces and await _is_missing(api, namespace):
        warn(f"There is no namespace {namespace}.")
    return found


async def follow(api: Api, show: Callable[[Survey, str], None], namespace: str = "") -> None:
    """`show` also gets the reason why the survey is out of date, while it is."""
    from gpuslice.survey import status
    from gpuslice_core.runtime import service

    cache = await _taken(api, namespace)
    found = _scoped(await status.surveyed(api, cache), namespace)
    members, groups_due = set(cache.memberships()), Every(_GROUPS_SECONDS)
    show(found, "")
    async with asyncio.TaskGroup() as group:
        group.create_task(service.keep_running(cache.followers(api)))
        while True:
            await asyncio.sleep(_PACE)
            if cache.changed.is_set():
                cache.changed.clear()
                known, members = members, set(cache.memberships())
                is_due = members - known or groups_due()
                whole = await status.surveyed(api, cache) if is_due else status.survey(cache)
                found = _scoped(whole, namespace)
            show(found, cache.problem)


async def _taken(api: Api, namespace: str) -> "Cache":
    """The whole cluster if we may see it, since other namespaces share the cards."""
    from gpuslice.survey.cache import Cache

    try:
        return await Cache.taken(api)
    except Unauthenticated:
        raise
    except Denied as denial:
        if not namespace:
            raise Denied(f"{denial} For your own pods alone, pass -n NAMESPACE.") from None
    try:
        return await Cache.taken(api, namespace)
    except Denied as denial:
        raise Denied(f"In the namespace {namespace}: {denial}") from None


async def _is_missing(api: Api, namespace: str) -> bool:
    """False also if we may not know."""
    try:
        await api.send("GET", f"/api/v1/namespaces/{namespace}")
    except (ApiError, Denied) as error:
        return isinstance(error, NotFound)
    return False


def _scoped(found: Survey, namespace: str) -> Survey:
    return found.of_namespace(namespace) if namespace else found
