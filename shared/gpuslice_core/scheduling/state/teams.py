"""What each team may have, and what it holds. Nothing is counted until somebody asks."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuslice_core.model.booking import IDLE_PRIORITY, Booking
from gpuslice_core.model.budget import Budget, read_budgets
from gpuslice_core.model.catalog import Catalog
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.nomination import State
from gpuslice_core.scheduling.state.node_info import NodeInfo, leaving
from gpuslice_core.scheduling.state.pools import Charges, Kind, Pools, charges_on, kinds_on, total


class Holding(NamedTuple):
    """The cards of one pod."""

    negated_priority: int
    started: int  # A preemptor holds its place already, since its nomination.
    created: int
    pod: str
    team: str
    charges: Charges
    leaving: bool  # It counts against the limit, but no longer against the guarantee.
    gang: Membership | None

    @property
    def namespace(self) -> str:
        return self.pod.partition("/")[0]

    @property
    def seniority(self) -> tuple[int, int, int, str]:
        """The order in which holdings use up their team's guarantee."""
        return self[:4]

    @property
    def is_idle(self) -> bool:
        return -self.negated_priority == IDLE_PRIORITY


def merged(holdings: Sequence[Holding]) -> Holding:
    """The members of a gang, as one: as old as the first, and with the highest priority."""
    first = min(holdings, key=lambda each: each[1:4])
    first = first._replace(negated_priority=min(each.negated_priority for each in holdings))
    charges, is_leaving = total(each.charges for each in holdings), any(h.leaving for h in holdings)
    return first._replace(charges=charges, leaving=is_leaving)


class Team:
    def __init__(self, name: str) -> None:
        self.name = name
        self.holdings: dict[tuple[str, str], Holding] = {}  # By node and UID.
        self.used: Counter[Kind] = Counter()
        self.staying = defaultdict[int, Counter[Kind]](Counter)  # By priority.
        self.weight = 1.0
        self.version = 0  # Moves with its budget, its holdings and its waiting pods.
        self.set_budget(Budget([name]), ())

    def set_budget(self, budget: Budget, kinds: Collection[Kind]) -> None:
        self.budget = budget
        self._borrowed_mib: float | None = None
        self.guarantee = Pools(budget.guarantee, kinds, otherwise=0)
        self.limit = Pools(budget.limit, kinds, otherwise=math.inf)
        self.guaranteed_mib = int(sum(map(self.guarantee.size, budget.guarantee)))

    def borrowed(self) -> dict[str, float]:
        """In each pool of its guarantee."""
        used = self.guarantee.weigh(total(self.staying.values()))
        return {pool: max(mib - self.guarantee.size(pool), 0) for pool, mib in used.items()}

    @property
    def share(self) -> float:
        """Its weighted borrowed amount."""
        if self._borrowed_mib is None:
            self._borrowed_mib = sum(self.borrowed().values())
        return self._borrowed_mib / self.weight if self.weight else math.inf

    def count(self, holding: Holding, sign: int) -> None:
        self._borrowed_mib = None
        for kind, mib in holding.charges.items():
            self.used[kind] += sign * mib
            if not holding.leaving:
                self.staying[-holding.negated_priority][kind] += sign * mib


class Teams:
    def __init__(self, catalog: Catalog) -> None:
        self.clock = 0  # Counts changes.
        self._catalog = catalog
        self._teams: dict[str, Team] = {}
        self._budgets = read_budgets(catalog.namespaces)
        self._names = _names(self._budgets)
        self._kinds: Counter[Kind] = Counter()
        self._nodes: dict[str, NodeInfo | NodeEntry] = {}
        self._cards: dict[str, dict[str, Kind]] = {}  # By node. They outlive a vanished Node.
        self._holdings: dict[str, dict[str, Holding]] = {}  # By node, then by UID.
        self._stale_nodes: set[str] = set()
        self._stale_budgets = True
        self._changed: set[str] = set()

    @property
    def configured(self) -> bool:
        """Until some Namespace has a team or a budget, teams play no part in scheduling."""
        return bool(self._budgets)

    @property
    def kinds(self) -> Collection[Kind]:
        self._settle()
        return self._kinds

    def __iter__(self) -> Iterator[Team]:
        self._settle()
        return iter(list(self._teams.values()))

    def name_of(self, namespace: str) -> str:
        return self._names.get(namespace, namespace)

    def of(self, namespace: str) -> Team:
        if self._stale_nodes or self._stale_budgets:
            self._settle()
        name = self._names.get(namespace, namespace)
        return self._teams.get(name) or Team(name)

    def holding(self, node: str, uid: str) -> Holding | None:
        self._settle()
        return self._holdings.get(node, {}).get(uid)

    def take_changed(self) -> list[Team]:
        """The teams that have changed since the last call."""
        self._settle()
        changed, self._changed = self._changed, set()
        return [self._teams[name] for name in changed if name in self._teams]

    @property
    def has_changed(self) -> bool:
        return bool(self._changed or self._stale_nodes or self._stale_budgets)

    def node_changed(self, name: str, now: NodeInfo | NodeEntry | None) -> None:
        if now:
            self._nodes[name] = now
        else:
            self._nodes.pop(name, None)
        if now or name in self._cards:
            self._stale_nodes.add(name)
        else:
            self._stale_nodes.discard(name)

    def booked(self, info: NodeInfo, uid: str) -> None:
        """Like `node_changed` after one more booking, without counting the others again."""
        node, booking = info.name, info.bookings[uid]
        if node in self._stale_nodes or uid in self._holdings[node]:
            self.node_changed(node, info)
        elif booking.cards:
            holding = self._holding_of(booking, self._cards[node], uid in leaving(info))
            self._holdings[node][uid] = holding
            self._count(node, uid, holding, 1)

    def queue_changed(self, namespace: str) -> None:
        if team := self._teams.get(self.name_of(namespace)):
            self._touch(team)

    def namespaces_changed(self) -> bool:
        """Returns whether any budget or team has."""
        old, self._budgets = self._budgets, read_budgets(self._catalog.namespaces)
        if self._names != (names := _names(self._budgets)):
            self._names = names
            self._stale_nodes |= self._nodes.keys()
        self._stale_budgets |= old != self._budgets
        return old != self._budgets

    def _settle(self) -> None:
        while self._stale_nodes:
            self._recount(self._stale_nodes.pop())
        if self._stale_budgets:
            self._stale_budgets = False
            self._apply_budgets()

    def _recount(self, node: str) -> None:
        entry, old = self._nodes.get(node), self._holdings.pop(node, {})
        if not entry or entry.node:
            self._set_cards(node, kinds_on(entry.node) if entry and entry.node else {})
        new = dict(self._holdings_of(entry, self._cards.setdefault(node, {}))) if entry else {}
        for uid, holding in old.items():
            if new.get(uid) != holding:
                self._count(node, uid, holding, -1)
        for uid, holding in new.items():
            if old.get(uid) != holding:
                self._count(node, uid, holding, 1)
        if entry:
            self._holdings[node] = new
        else:
            del self._cards[node]

    def _set_cards(self, node: str, cards: dict[str, Kind]) -> None:
        if (old := self._cards.setdefault(node, {})) != cards:
            kinds = self._kinds + Counter(cards.values()) - Counter(old.values())
            self._stale_budgets |= kinds.keys() != self._kinds.keys()
            self._cards[node], self._kinds = cards, kinds

    def _holdings_of(
        self, entry: NodeInfo | NodeEntry, cards: Mapping[str, Kind]
    ) -> Iterator[tuple[str, Holding]]:
        going = leaving(entry) if entry.node else entry.bookings.keys()
        for uid, nomination in entry.nominations.items():
            if nomination.state is State.PREEMPTING:
                yield uid, self._holding_of(nomination.booking, cards, False)
        for uid, booking in entry.bookings.items():
            if booking.cards:
                yield uid, self._holding_of(booking, cards, uid in going)

    def _holding_of(self, booking: Booking, cards: Mapping[str, Kind], is_leaving: bool) -> Holding:
        team, charges = self.name_of(booking.namespace), charges_on(cards, booking.cards)
        order = -booking.priority, booking.started, booking.created, booking.pod
        return Holding(*order, team, charges, is_leaving, booking.gang)

    def _count(self, node: str, uid: str, holding: Holding, sign: int) -> None:
        if not (team := self._teams.get(holding.team)):
            team = self._teams[holding.team] = Team(holding.team)
        team.count(holding, sign)
        if sign > 0:
            team.holdings[node, uid] = holding
        else:
            del team.holdings[node, uid]
        self._touch(team)
        if not (team.holdings or team.name in self._budgets):
            del self._teams[team.name]
            self._changed.discard(team.name)

    def _apply_budgets(self) -> None:
        for name in self._budgets.keys() | self._teams.keys():
            team = self._teams.setdefault(name, Team(name))
            team.set_budget(self._budgets.get(name) or Budget([name]), self._kinds)
            self._touch(team)
        # The smallest guarantee has a weight of 1, and so has a team without any.
        least = min(filter(None, (team.guaranteed_mib for team in self._teams.values())), default=1)
        for team in self._teams.values():
            stated = team.budget.weight
            team.weight = max(team.guaranteed_mib / least, 1) if stated is None else stated

    def _touch(self, team: Team) -> None:
        self.clock += 1
        team.version = self.clock
        self._changed.add(team.name)


def _names(budgets: Mapping[str, Budget]) -> dict[str, str]:
    """The team of each namespace that is not one of its own name."""
    return {n: team for team, each in budgets.items() for n in each.namespaces if n != team}
