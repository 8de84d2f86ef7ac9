"""The cluster at one moment, arranged for looking things up. Parts are made when first needed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import asdict, replace

from gpuslice.dashboard import figures
from gpuslice.dashboard.evictions import Eviction
from gpuslice.dashboard.units import Key, Unit, units
from gpuslice.survey.queue import QueueView
from gpuslice.survey.use import PodUse, pod_uses
from gpuslice.survey.views import CardView, Holder, NodeView, Survey, WaitingView, standing
from gpuslice_core.diagnosis.budgets import Concern, concerns
from gpuslice_core.diagnosis.findings import GangView
from gpuslice_core.diagnosis.teams import TeamView, team_views
from gpuslice_core.model.report import Limit


class PodRow(PodUse):
    terminating: bool
    limit: Limit | None
    standing: str
    gang: str


@dataclass(eq=False)
class PageSnapshot:
    survey: Survey
    queue: QueueView
    nominated: Mapping[Key, str]  # The node of each nominee.
    evictions: list[Eviction]  # The newest first.

    @cached_property
    def nodes(self) -> dict[str, NodeView]:
        """With node-9 before node-10."""
        return {node.name: node for node in sorted(self.survey.nodes, key=_naturally)}

    @cached_property
    def holders(self) -> list[Holder]:
        return [pod for node in self.survey.nodes for card in node.cards for pod in card.pods]

    @cached_property
    def pool(self) -> figures.Stock:
        return figures.stock("", [(n, card) for n in self.survey.nodes for card in n.cards])

    @cached_property
    def running(self) -> dict[Key, PodUse]:
        """The pods that hold cards, those with the most unused memory first."""
        return {(pod.namespace, pod.name): pod for pod in pod_uses(self.survey)}

    @cached_property
    def waiting(self) -> dict[Key, WaitingView]:
        return {(pod.namespace, pod.name): pod for pod in self.survey.waiting}

    @cached_property
    def units(self) -> list[Unit]:
        return units(self.queue, self.waiting, self.nominated)

    @cached_property
    def gangs(self) -> dict[Key, GangView]:
        return {(gang.namespace, gang.name): gang for gang in self.survey.gangs}

    @cached_property
    def teams(self) -> list[TeamView]:
        view = self.queue
        is_set_up = view.snapshot.teams.configured
        return team_views(view.snapshot, view.queue, view.standings) if is_set_up else []

    @cached_property
    def concerns(self) -> list[Concern]:
        return concerns(self.queue.snapshot) if self.teams else []

    @cached_property
    def namespaces(self) -> set[str]:
        """Without the right to list them, only those that have had pods."""
        survey = self.survey
        known = {total.namespace for total in survey.namespaces}
        known |= {ghost.namespace for ghost in survey.ghosts}
        known |= {eviction.namespace for eviction in self.evictions}
        return known | self.queue.snapshot.catalog.namespaces.keys()

    def team_of(self, namespace: str) -> str:
        teams = self.queue.snapshot.teams
        return teams.name_of(namespace) if teams.configured else ""

    def unit_of(self, namespace: str, pod: str) -> Unit:
        return next(u for u in self.units if u.namespace == namespace and pod in u.pods)

    def node_of(self, namespace: str, pod: str) -> NodeView | None:
        """With only the cards that the pod holds."""
        for node in self.survey.nodes:
            for card in node.cards:
                if _holds(card, namespace, pod):
                    return replace(node, cards=[c for c in node.cards if _holds(c, namespace, pod)])
        return None

    def rows_on(self, node: NodeView) -> dict[Key, PodRow]:
        """Cheaper than `running`, which goes through the whole cluster."""
        rows = self.rows(pod_uses(Survey([node], [], [])))
        return {(row.namespace, row.name): row for row in rows}

    def rows(self, pods: Iterable[PodUse]) -> list[PodRow]:
        return [self._row(pod) for pod in pods]

    def _row(self, pod: PodUse) -> PodRow:
        key = pod.namespace, pod.name
        shares = (each for card in self.nodes[pod.node].cards for each in card.pods)
        holder = next(each for each in shares if (each.namespace, each.name) == key)
        return PodRow(
            **asdict(pod),
            terminating=holder.terminating,
            limit=holder.limit,
            standing=self._standing(pod),
            gang=self._gang_names.get(key, ""),
        )

    def _standing(self, pod: PodUse) -> str:
        cluster = self.queue.snapshot
        info = cluster.nodes.get(pod.node) if cluster.teams.configured else None
        for uid, booking in info.bookings.items() if info else ():
            is_it = booking.pod == f"{pod.namespace}/{pod.name}"
            if is_it and (held := cluster.teams.holding(pod.node, uid)) and not held.leaving:
                return standing(self.queue.standings.is_guaranteed(uid, held))
        return ""

    @cached_property
    def _gang_names(self) -> dict[Key, str]:
        return {(g.namespace, pod): g.name for g in self.survey.gangs for pod in g.running}


def _holds(card: CardView, namespace: str, pod: str) -> bool:
    return any(each.name == pod and each.namespace == namespace for each in card.pods)


def _naturally(node: NodeView) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), node.name)
