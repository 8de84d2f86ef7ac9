"""Reading the teams' figures, and changing a budget."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from gpuslice.survey import tables
from gpuslice.survey.cache import Cache
from gpuslice.survey.queue import QueueView
from gpuslice_core.diagnosis.budgets import Concern, concerns
from gpuslice_core.diagnosis.teams import TeamView, team_views
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.model.budget import Namespace, read_namespace, team_of
from gpuslice_core.model.objects import Object
from gpuslice_core.model.text import quoted, some_of
from gpuslice_core.model.typos import typos_on_namespace


class Report(Struct):
    """What `gpuslice teams --output json` prints."""

    teams: list[TeamView]
    warnings: list[Concern]


class Change(NamedTuple):
    namespace: str
    report: Report  # Of its team alone, as it is afterwards.


async def report(api: Api, namespaces: Sequence[Object] | None = None) -> Report:
    """`namespaces` are for a caller that has listed them already."""
    namespaces = namespaces or await list_namespaces(api)
    return await _report(api, await _cache(api, namespaces), namespaces)


async def list_namespaces(api: Api) -> list[Object]:
    return [each async for each in listing.each(api, listing.NAMESPACES)]


def by_name(namespaces: Sequence[Object]) -> dict[str, Namespace]:
    return {each.metadata.name: read_namespace(each) for each in namespaces}


def misspelt(namespaces: Sequence[Object]) -> list[Concern]:
    """What Namespaces say in vain."""
    found, known = [], by_name(namespaces)
    for metadata in (each.metadata for each in namespaces):
        name = metadata.name
        team = team_of(name, known)
        fix = f"Correct it: kubectl edit namespace {name}"
        typos = typos_on_namespace(metadata)
        found += [Concern([team], f"Namespace {name}: {typo}", fix) for typo in typos]
    return found


async def set_budget(
    api: Api, name: str, annotations: Mapping[str, str | None], dry_run: bool
) -> Change:
    """None removes an annotation. The warnings are worked out before anything is written."""
    namespaces = await list_namespaces(api)
    cache = await _cache(api, namespaces)
    snapshot = cache.snapshot()
    namespace = _namespace_for(name, snapshot.catalog.namespaces)
    old = snapshot.catalog.namespaces[namespace]
    budget = {key: text for key, text in {**old.budget, **annotations}.items() if text}
    snapshot.put_records("namespaces", {namespace: Namespace(old.labels, budget)})
    team, whole = snapshot.teams.name_of(namespace), await _report(api, cache, namespaces)
    patch = {"metadata": {"annotations": annotations}}
    query = {"dryRun": "All"} if dry_run else None
    try:
        await api.send("PATCH", f"/api/v1/namespaces/{namespace}", patch, query=query)
    except ApiError as error:
        raise Outage(f"Cannot change the namespace {namespace}: {error}") from None
    own = [each for each in whole.teams if each.team == team]
    return Change(namespace, Report(own, [each for each in whole.warnings if team in each.teams]))


async def _cache(api: Api, namespaces: Sequence[Object]) -> Cache:
    cache = await Cache.taken(api)
    tables.replace(cache.snapshot(), "namespaces", by_name(namespaces))
    return cache


async def _report(api: Api, cache: Cache, namespaces: Sequence[Object]) -> Report:
    view = await QueueView.taken(api, cache)
    warnings = [*misspelt(namespaces), *concerns(view.snapshot)]
    return Report(team_views(view.snapshot, view.queue, view.standings), warnings)


def _namespace_for(name: str, namespaces: Mapping[str, Namespace]) -> str:
    """A team's name will do where only one of its namespaces can be meant."""
    if name in namespaces:
        return name
    members = sorted(each for each in namespaces if team_of(each, namespaces) == name)
    if not members:
        raise InputError(f"There is no namespace or team {quoted(name)}.")
    meant = [each for each in members if namespaces[each].budget] or members[:1]
    if len(meant) > 1:
        raise InputError(f"The budget of team {name} is the sum of {some_of(meant)}. Name one.")
    return meant[0]
