"""How each team stands against its budget. `gpuslice teams --output json` prints these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from gpuslice_core.model.budget import REST, Figures
from gpuslice_core.model.entries import Waiting
from gpuslice_core.scheduling.queue.queue import Group, Queue
from gpuslice_core.scheduling.queue.reach import reach
from gpuslice_core.scheduling.queue.standings import Standings
from gpuslice_core.scheduling.state.pools import Charges, Pools
from gpuslice_core.scheduling.state.snapshot import Snapshot
from gpuslice_core.scheduling.state.teams import Team

UNKNOWN_MODEL = "unknown"  # Of a card whose node has vanished, or that has left its inventory.


class PoolView(Struct, rename="camel"):
    """A guarantee and a limit that cover the same models share one of these."""

    model: str  # As the budget names it, or "all", or "all but ...".
    used_mib: int = field(name="usedMiB")
    guarantee_mib: int | None = field(name="guaranteeMiB", default=None)
    borrowed_mib: int | None = field(name="borrowedMiB", default=None)
    limit_mib: int | None = field(name="limitMiB", default=None)
    card_mib: int | None = field(name="cardMiB", default=None)  # If the budget counts cards.
    waiting: int = 0  # Pods that could run here.


class TeamView(Struct, rename="camel"):
    team: str
    namespaces: list[str]
    weight: float
    pools: list[PoolView]
    used_mib: dict[str, int] = field(name="usedMiBByModel")
    waiting: int
    guaranteed_waiting: int
    guaranteed_waiting_since: int | None  # The oldest such pod's creation, in Unix time.
    problems: list[str]


def team_views(snapshot: Snapshot, queue: Queue, standings: Standings) -> list[TeamView]:
    """For every team that has a budget, holds a card or waits for one."""
    teams = {team.name: team for team in snapshot.teams}
    groups = defaultdict[str, list[Group]](list)
    for group in queue.blocked | queue.ready:
        if (needs := group.first.pod.needs).requests:
            team = snapshot.teams.of(needs.namespace)
            groups[teams.setdefault(team.name, team).name].append(group)
    spelt = {model.casefold(): model for cards in snapshot.card_sets for model, _ in cards}
    return [_view(snapshot, teams[name], groups[name], standings, spelt) for name in sorted(teams)]


def _view(
    snapshot: Snapshot, team: Team, groups: list[Group], standings: Standings, spelt: dict[str, str]
) -> TeamView:
    # A gang that lacks members reaches no card yet, so it goes by the pods that it has.
    kinds = {g: standings.reach(g.first) or reach(snapshot, Waiting(g.first.pod)) for g in groups}
    owed = [group for group in groups if not standings.rank(group.first).borrowed]
    used: Counter[str] = Counter()
    for kind, mib in sorted(team.used.items()):
        used[spelt.get(kind.model, kind.model or UNKNOWN_MODEL)] += mib
    return TeamView(
        team.name,
        team.budget.namespaces,
        round(team.weight, 3),
        _pools(team, kinds),
        dict(+used),
        sum(len(group.pods) for group in groups),
        sum(map(standings.guaranteed_in, owed)),
        min((group.first.pod.created for group in owed), default=None),
        team.budget.problems,
    )


def _pools(team: Team, kinds: dict[Group, Charges]) -> list[PoolView]:
    """`kinds` are the cards that each waiting group could use."""

    def views(pools: Pools, names: Iterable[str]) -> Iterator[tuple[str, PoolView]]:
        used, waiting = pools.weigh(team.used), Counter[str]()
        for group in kinds:
            reached = {pools.pool_of(kind.model) for kind in kinds[group]}
            waiting.update(dict.fromkeys(reached or [REST], len(group.pods)))
        for pool in sorted(names, key=lambda name: (not name, name)):
            view = PoolView(_label(pools.figures, pool), used.get(pool, 0), waiting=waiting[pool])
            view.card_mib = pools.card_mib(pool) if pools.counts_cards(pool) else None
            if pool in pools.figures or view.used_mib or view.waiting or not pools.figures:
                yield pool, view

    rows, borrowed = dict[tuple[str, int | None], PoolView](), team.borrowed()
    for pool, view in views(team.guarantee, {*team.budget.guarantee, REST}):
        view.guarantee_mib = int(team.guarantee.size(pool))
        view.borrowed_mib = int(borrowed.get(pool, 0))
        rows[view.model.casefold(), view.card_mib] = view
    for pool, view in views(team.limit, team.budget.limit):
        row = rows.setdefault((view.model.casefold(), view.card_mib), view)
        row.limit_mib = int(team.limit.size(pool))
    return list(rows.values())


def _label(figures: Figures, pool: str) -> str:
    if pool:
        return figures[pool].model
    named = ",".join(figures[name].model for name in sorted(figures) if name)
    return f"all but {named}" if named else "all"
