"""What each address of the page shows. page/views.js draws each `kind`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from gpuslice.dashboard import figures
from gpuslice.dashboard.figures import Backlog
from gpuslice.dashboard.paging import Page, Query, page_of
from gpuslice.dashboard.snapshot import PageSnapshot
from gpuslice.dashboard.units import Unit
from gpuslice.survey.use import PodUse
from gpuslice.survey.views import CardView, NodeView

View = dict[str, Any]

_SHORT = 10  # Rows of a list that shares its view with others.
_CARDS_IN_OVERVIEW, _CARDS_ON_A_PAGE = 48, 240
_SHOWN: dict[str, Callable[[NodeView, CardView], object]] = {
    "trouble": lambda node, card: node.problems or figures.is_closed(node, card),
    "free": lambda _, card: figures.usable_mib(card),
    "stranded": lambda _, card: card.stranded_memory_mib,
}


class Views:
    def __init__(self, snapshot: PageSnapshot, query: Query) -> None:
        self._snapshot, self._query = snapshot, query
        self._chosen = query.get("namespace", "")

    def draw(self) -> View:
        lists = {
            "nodes": self._nodes,
            "queue": self._queue,
            "teams": self._teams,
            "use": self._use,
            "evictions": self._evictions,
        }
        things = {
            "q": self._search,
            "pod": self._pod,
            "gang": self._gang,
            "workload": self._workload,
            "node": self._node,
            "team": self._team,
            "model": lambda _: self._nodes(),
            "namespace": self._namespace,
        }
        if self._chosen and self._chosen not in self._snapshot.namespaces:
            return _missing(f"There is no namespace {self._chosen}", self._chosen)
        if view := self._query.get("view"):
            return lists[view]() if view in lists else _missing(f"There is no view {view}", view)
        for key, draw in things.items():
            if name := self._query.get(key, "").strip():
                return draw(name)
        return self._overview()

    # Lists

    def _overview(self) -> View:
        snapshot = self._snapshot
        nodes = self._with_cards()
        if snapshot.pool.cards > _CARDS_IN_OVERVIEW:
            nodes.sort(key=lambda node: not _is_troubled(node))
        return {
            "kind": "overview",
            "pool": snapshot.pool,
            "held": figures.booked(snapshot.holders),
            "waiting": Backlog.of([pod.created for pod in snapshot.survey.waiting]),
            "models": figures.stocks(nodes),
            "nodes": self._page_of_nodes(nodes, _CARDS_IN_OVERVIEW),
            "queue": self._page("queue", snapshot.units, 3),
            "teams": self._page("teams", snapshot.teams, 5),
            "concerns": snapshot.concerns[:2],
            "namespaces": self._page("namespaces", snapshot.survey.namespaces, 8),
            "evictions": self._page("evictions", snapshot.evictions, 3),
        }

    def _nodes(self) -> View:
        """Each filter offers what the other filters leave."""
        model, is_shown = self._query.get("model"), _SHOWN.get(self._query.get("show", ""))
        nodes, models, namespaces = dict[str, NodeView](), set[str](), set[str]()
        for node in self._with_cards():
            if not (node.cards or model or self._chosen) and is_shown in (None, _SHOWN["trouble"]):
                nodes[node.name] = node
            for card in (each for each in node.cards if not is_shown or is_shown(node, each)):
                tenants = {pod.namespace for pod in card.pods}
                is_model = not model or card.model == model
                is_held = not self._chosen or self._chosen in tenants
                if is_model:
                    namespaces |= tenants
                if is_held:
                    models.add(card.model)
                if is_model and is_held:
                    nodes[node.name] = node
        return {
            "kind": "nodes",
            "nodes": self._page_of_nodes(list(nodes.values()), _CARDS_ON_A_PAGE),
            "models": sorted(models),
            "namespaces": sorted(namespaces),
        }

    def _queue(self) -> View:
        units, gangs = self._snapshot.units, self._snapshot.survey.gangs
        return {
            "kind": "queue",
            "queue": self._page("queue", [unit for unit in self._own(units) if unit.place]),
            "held": self._page("held", [unit for unit in self._own(units) if not unit.place]),
            "gangs": self._page("gangs", self._own(gangs), _SHORT),
            "namespaces": _namespaces_of([*units, *gangs]),
        }

    def _teams(self) -> View:
        return {
            "kind": "teams",
            "teams": self._page("teams", self._snapshot.teams),
            "concerns": self._snapshot.concerns[:_SHORT],
            "namespaces": self._page("namespaces", self._snapshot.survey.namespaces),
        }

    def _use(self) -> View:
        pods = list(self._snapshot.running.values())
        if self._query.get("show") == "idle":
            pods = [pod for pod in pods if pod.use and pod.use.idle_since]
        page = self._page_of_pods(self._own(pods))
        return {"kind": "use", "pods": page, "namespaces": _namespaces_of(pods)}

    def _evictions(self) -> View:
        evictions, ghosts = self._snapshot.evictions, self._snapshot.survey.ghosts
        return {
            "kind": "evictions",
            "evictions": self._page("evictions", self._own(evictions)),
            "ghosts": self._page("ghosts", self._own(ghosts), _SHORT),
            "namespaces": _namespaces_of([*evictions, *ghosts]),
        }

    def _search(self, text: str) -> View:
        snapshot, words = self._snapshot, text.lower().split()[:_SHORT]

        def has(*parts: str) -> bool:
            name = "/".join(parts).lower()
            return all(word in name for word in words)

        running = Counter((pod.namespace, pod.owner) for pod in snapshot.running.values())
        waiting = Counter((pod.namespace, pod.owner) for pod in snapshot.survey.waiting)
        workloads = [
            {"namespace": key[0], "owner": key[1], "running": running[key], "waiting": waiting[key]}
            for key in sorted(running.keys() | waiting.keys())
            if key[1] and has(*key)
        ]
        found: dict[str, Sequence[object]] = {
            "workloads": workloads,
            "gangs": [gang for key, gang in snapshot.gangs.items() if has(*key)],
            "queue": [u for u in snapshot.units if any(has(u.namespace, pod) for pod in u.pods)],
            "ghosts": [each for each in snapshot.survey.ghosts if has(each.namespace, each.name)],
            "evictions": [each for each in snapshot.evictions if has(each.namespace, each.name)],
        }
        pods = [snapshot.running[key] for key in sorted(k for k in snapshot.running if has(*k))]
        return {
            "kind": "search",
            "text": text,
            "teams": self._page("teams", [team.team for team in snapshot.teams if has(team.team)]),
            "namespaces": self._page(
                "namespaces", sorted(n for n in snapshot.namespaces if has(n))
            ),
            "nodes": self._page("nodes", [name for name in snapshot.nodes if has(name)]),
            "pods": self._page_of_pods(pods),
        } | {name: self._page(name, items, _SHORT) for name, items in found.items()}

    # Single things

    def _node(self, name: str) -> View:
        snapshot = self._snapshot
        evictions = self._page(
            "evictions", [e for e in snapshot.evictions if e.names(name)], _SHORT
        )
        if not (node := snapshot.nodes.get(name)):
            ghosts = self._page("ghosts", [g for g in snapshot.survey.ghosts if g.node == name])
            return _missing(f"{name} no longer exists", name, evictions=evictions, ghosts=ghosts)
        rows = snapshot.rows_on(node)
        return {
            "kind": "node",
            "node": node,
            "pods": [[rows[pod.namespace, pod.name] for pod in card.pods] for card in node.cards],
            "nominees": self._page("nominees", [u for u in snapshot.units if name in u.nominated]),
            "evictions": evictions,
        }

    def _pod(self, path: str) -> View:
        snapshot, (namespace, _, name) = self._snapshot, path.partition("/")
        key = namespace, name
        evictions = [each for each in snapshot.evictions if (each.namespace, each.name) == key]
        both = {
            "team": snapshot.team_of(namespace),
            "evictions": self._page("evictions", evictions, _SHORT),
        }
        if waiting := snapshot.waiting.get(key):
            turn = self._turn(snapshot.unit_of(*key), name)
            return {"kind": "waitingPod", "pod": waiting} | turn | both
        if node := snapshot.node_of(*key):
            return {"kind": "runningPod", "pod": snapshot.rows_on(node)[key], "node": node} | both
        ghosts = self._page(
            "ghosts", [g for g in snapshot.survey.ghosts if (g.namespace, g.name) == key]
        )
        state = "has lost its node" if ghosts.total else "holds no card, and waits for none"
        return _missing(f"{path} {state}", name or path, ghosts=ghosts, **both)

    def _gang(self, path: str) -> View:
        snapshot, (namespace, _, name) = self._snapshot, path.partition("/")
        if not (gang := snapshot.gangs.get((namespace, name))):
            return _missing(f"The gang {path} has no pods", name or path)
        running = filter(None, (snapshot.running.get((namespace, pod)) for pod in gang.running))
        unit = snapshot.unit_of(namespace, gang.waiting[0]) if gang.waiting else None
        return {
            "kind": "gang",
            "gang": gang,
            "team": snapshot.team_of(namespace),
            "pods": self._page_of_pods(list(running)),
            "members": self._page(
                "members", [snapshot.waiting[namespace, n] for n in gang.waiting]
            ),
        } | (self._turn(unit, unit.pods[0]) if unit else {})

    def _turn(self, unit: Unit, pod: str) -> View:
        """`advisee` is the pod for which the answer also gets the advice of `why`."""
        turns = max(each.place for each in self._snapshot.units)
        return {"unit": unit, "turns": turns, "advisee": (unit.namespace, pod)}

    # Sets of pods

    def _workload(self, path: str) -> View:
        namespace, _, owner = path.partition("/")
        view = self._group("Workload", path, {namespace}, owner or path)
        if view["pods"].total or view["queue"].total:
            return view
        return _missing(f"{path} has no pod that holds or waits for a card", path.split("/")[-1])

    def _namespace(self, name: str) -> View:
        return self._group("Namespace", name, {name})

    def _team(self, name: str) -> View:
        if not (team := next((each for each in self._snapshot.teams if each.team == name), None)):
            return _missing(f"There is no team {name} with a budget or a card", name)
        totals = [t for t in self._snapshot.survey.namespaces if t.namespace in team.namespaces]
        namespaces = self._page("namespaces", totals * (team.namespaces != [name]), _SHORT)
        return self._group("Team", name, set(team.namespaces)) | {"namespaces": namespaces}

    def _group(self, title: str, name: str, namespaces: set[str], owner: str = "") -> View:
        """All pods of these namespaces, or those of one workload in them."""
        snapshot = self._snapshot

        def own(pods: Iterable[Any]) -> list[Any]:
            return [p for p in pods if p.namespace in namespaces and owner in ("", p.owner)]

        waiting, running = own(snapshot.survey.waiting), own(snapshot.running.values())
        keys = {(pod.namespace, pod.name) for pod in [*waiting, *running]}
        teams = set() if owner else set(map(snapshot.team_of, namespaces))
        lists: dict[str, Sequence[object]] = {
            "queue": [u for u in snapshot.units if any((u.namespace, n) in keys for n in u.pods)],
            "teams": [team for team in snapshot.teams if team.team in teams],
            "gangs": [
                gang
                for gang in snapshot.survey.gangs
                if any((gang.namespace, pod) in keys for pod in gang.running + gang.waiting)
            ],
            "evictions": [e for e in snapshot.evictions if e.namespace in namespaces and not owner],
        }
        return {
            "kind": "group",
            "title": title,
            "name": name,
            "pool": snapshot.pool,
            "held": figures.booked(own(snapshot.holders)),
            "waiting": Backlog.of([pod.created for pod in waiting]),
            "concerns": [each for each in snapshot.concerns if teams.intersection(each.teams)],
            "pods": self._page_of_pods(sorted(running, key=lambda p: (p.namespace, p.name))),
        } | {key: self._page(key, items, _SHORT) for key, items in lists.items()}

    # Filtering and paging

    def _own(self, items: Iterable[Any]) -> list[Any]:
        return [each for each in items if self._chosen in ("", each.namespace)]

    def _with_cards(self) -> list[NodeView]:
        return [node for node in self._snapshot.nodes.values() if node.cards or node.problems]

    def _page(self, name: str, items: Sequence[object], size: int = 50) -> Page:
        return page_of(self._query, name, items, size)

    def _page_of_pods(self, pods: Sequence[PodUse]) -> Page:
        page = self._page("pods", pods)
        return replace(page, items=self._snapshot.rows(page.items))

    def _page_of_nodes(self, nodes: Sequence[NodeView], cards: int) -> Page:
        """With about so many cards, in rows of two or three nodes."""
        usual = max(sum(len(node.cards) for node in nodes) // max(len(nodes), 1), 4)
        return self._page("nodes", nodes, max(cards // usual // 6, 1) * 6)


def _missing(title: str, name: str, **more: object) -> View:
    return {"kind": "missing", "title": title, "name": name, **more}


def _is_troubled(node: NodeView) -> bool:
    return bool(node.problems) or any(figures.is_closed(node, card) for card in node.cards)


def _namespaces_of(items: Iterable[Any]) -> list[str]:
    return sorted({each.namespace for each in items})
