"""The long answer to why one pod waits. Its condition has the short one, from filter/explain.py."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from gpuslice_core.diagnosis import remedies
from gpuslice_core.diagnosis.edits import edits
from gpuslice_core.diagnosis.findings import Diagnosis, Near, Reason, Verdict
from gpuslice_core.diagnosis.fixes import fixed, fixes
from gpuslice_core.diagnosis.spread import cardless_domains
from gpuslice_core.diagnosis.whatif import anywhere, emptied, fits_on_a_twin, reopened
from gpuslice_core.model.budget import format_figure
from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.text import some_of
from gpuslice_core.scheduling.filter import volumes
from gpuslice_core.scheduling.filter.explain import never, reasons_by_node
from gpuslice_core.scheduling.filter.fit import Fitter
from gpuslice_core.scheduling.filter.resources import shortages, usable_cards
from gpuslice_core.scheduling.queue.reach import reach
from gpuslice_core.scheduling.score.policies import problem_with
from gpuslice_core.scheduling.score.ranking import candidates
from gpuslice_core.scheduling.state.node_info import NodeInfo
from gpuslice_core.scheduling.state.overlay import Overlay
from gpuslice_core.scheduling.state.room import Space
from gpuslice_core.scheduling.state.snapshot import Snapshot

_NEAREST = 5
_NODES_TRIED = 10


def diagnose(snapshot: Snapshot, pod: Pod, leaving: Collection[str] = ()) -> Diagnosis:
    """`leaving` are the UIDs of terminating pods."""
    if problem := problem_with(pod.needs):
        advice = "Correct the pod, or its workload's template, and create it again."
        return Diagnosis(Verdict.NEVER, f"It can never fit as written. {problem}", help=[advice])
    if problem := volumes.problem(snapshot.catalog, pod):
        advice = f"See to its claims: kubectl -n {pod.needs.namespace} describe pvc"
        return Diagnosis(Verdict.WAIT, f"It has to wait. {problem}", help=[advice])
    if placement := anywhere(snapshot, pod):
        return Diagnosis(Verdict.FITS, f"It fits now, on {placement.node} for one.")

    if held := _held_by_limit(snapshot, pod):
        return held

    empty, mendable = emptied(snapshot), _mendable(snapshot, pod)
    ideal = reopened(empty) if any(any(fixes(info)) for info in empty.nodes.values()) else empty
    possible = _candidates(ideal, pod)
    ranked = _nearest_first(snapshot, pod, possible)
    reopening = remedies.reopening(snapshot, _easiest(snapshot, mendable), pod)
    changes, blocking = list(edits(snapshot, pod)), snapshot
    placement = anywhere(empty, pod)
    if placement and (cause := cardless_domains(snapshot, pod)):
        verdict, summary, steps = Verdict.WAIT, cause.summary, [cause.advice, *changes]
    elif placement:
        verdict, summary = Verdict.WAIT, "It only has to wait: it fits once other pods leave."
        drained = _candidates(empty, pod)
        infos = [info for info in ranked if info.name in drained]
        infos.sort(key=lambda info: remedies.prospect(info, leaving))
        departures = remedies.departures(snapshot, pod, infos[:_NODES_TRIED], leaving)
        steps = [departures, reopening, *changes]
        if fits_on_a_twin(snapshot, snapshot.nodes[placement.node], pod):
            steps.append(f"Add a node like {placement.node}.")
    elif anywhere(ideal, pod):
        verdict, summary = Verdict.WAIT, f"It has to wait: {_held_back(snapshot, possible)}."
        if not reopening and (first := remedies.reopening(empty, _easiest(empty, possible), pod)):
            reopening = f"{first} Other pods must leave too."
        steps = [reopening, *changes]
    elif company := _lacks_company(ideal, pod):
        verdict, summary, steps = Verdict.WAIT, f"It has to wait: {company}.", changes
    elif unknown := _with_unknown_cards(snapshot, pod):
        verdict = Verdict.UNKNOWN
        summary = f"It fits on no known card, but the cards of {some_of(unknown)} are not known."
        steps = ["See why the agent has published no readable inventory: gpuslice doctor", *changes]
    else:
        verdict = Verdict.NEVER
        summary = f"It can never fit on today's nodes, even empty. {never(snapshot, pod.needs)}"
        later = (f"{step} It must still wait then." for step in edits(ideal, pod))
        steps = [
            *(changes or [*later] or [_all_at_once(ideal, pod)]),
            "Add a node that meets its needs.",
        ]
        blocking = ideal  # That a node is full or closed would only hide the lasting reason.
        ranked = _nearest_first(ideal, pod, possible)
    return Diagnosis(
        verdict,
        summary.strip(),
        _reasons(blocking, pod),
        [_near(blocking, pod, info) for info in ranked[:_NEAREST]],
        [step for step in steps if step],
        emptied=blocking is ideal,
    )


def _held_by_limit(snapshot: Snapshot, pod: Pod) -> Diagnosis | None:
    if not (limit := Fitter(snapshot, Waiting(pod)).limit):
        return None
    team = limit.team
    if beyond := limit.beyond():
        return Diagnosis(
            Verdict.NEVER,
            f"It can never run. {beyond}",
            help=remedies.for_limit(pod, is_too_large=True),
        )
    kinds = reach(snapshot, Waiting(pod)).keys()
    if not kinds or kinds - limit.closed.keys():
        return None
    pool = limit.closed[min(kinds)]
    used, most = team.limit.figure(pool, limit.used.get(pool, 0)), team.budget.limit[pool]
    return Diagnosis(
        Verdict.WAIT,
        f"It has to wait for its team's limit: {team.name} uses {format_figure(used)}, and may use "
        f"{format_figure(most)}. Nothing is evicted for that.",
        _reasons(snapshot, pod),
        help=remedies.for_limit(pod, is_too_large=False),
    )


def _candidates(snapshot: Snapshot, pod: Pod) -> set[str]:
    positions = np.flatnonzero(candidates(snapshot, Fitter(snapshot, Waiting(pod)))).tolist()
    return {snapshot.by_position[at].name for at in positions}


def _mendable(snapshot: Snapshot, pod: Pod) -> list[str]:
    """The nodes on which it would fit if every fix were made."""
    made = ((info, list(fixes(info))) for info in snapshot.nodes.values())
    entries = {info.name: fixed(info, each) for info, each in made if each}
    fitter = Fitter(mended := Overlay(snapshot, entries), Waiting(pod))
    return [name for name in entries if not isinstance(fitter.fit(mended.nodes[name]), str)]


def _lacks_company(empty: Snapshot, pod: Pod) -> str:
    """Whether only its pod affinity fails: an empty cluster lacks the pods that it must be near."""
    rules = pod.needs.pod_rules
    alone = replace(pod, needs=replace(pod.needs, pod_rules=replace(rules, affinity=())))
    if rules.affinity and anywhere(empty, alone):
        return "no node with room for it is near the pods that its affinity asks for"
    return ""


def _held_back(snapshot: Snapshot, nodes: Collection[str]) -> str:
    """Why these nodes would not take the pod even if all other pods left."""
    closed = {fix.reopens for name in nodes for fix in fixes(snapshot.nodes[name])}
    if closed == {False}:
        return "processes outside gpuslice hold the card memory that it needs"
    outside = ", or in use outside gpuslice" if False in closed else ""
    return f"all nodes or cards for it are closed{outside}"


def _easiest(snapshot: Snapshot, nodes: Collection[str]) -> list[NodeInfo]:
    """Of these nodes, the closed ones that need the fewest fixes."""
    efforts = sorted((remedies.effort(fixes(snapshot.nodes[name])), name) for name in nodes)
    return [snapshot.nodes[name] for effort, name in efforts if any(effort)][:_NODES_TRIED]


def _all_at_once(snapshot: Snapshot, pod: Pod) -> str:
    """Names the node that fails in the fewest ways. The reasons give only one for each node."""
    fitter = Fitter(snapshot, Waiting(pod))
    found = [
        *fitter.by_node,
        *fitter.by_team,
        *shortages(snapshot.free, pod.needs),
        *fitter.by_pods,
    ]
    failings = {
        name: [each.reason for each in found if each.where[info.at]]
        for name, info in sorted(snapshot.nodes.items())
        if info.node.cards or not pod.needs.requests
    }
    name = min(failings, key=lambda name: len(failings[name]), default="")
    if len(failings.get(name, ())) < 2:
        return ""
    return f"No one change is enough. Even {name} is a node {', and '.join(failings[name])}."


def _with_unknown_cards(snapshot: Snapshot, pod: Pod) -> list[str]:
    """A node without an inventory may simply have no cards, unless no agent has reported at all."""
    infos = snapshot.nodes.values() if pod.needs.requests else ()
    none_reported = not any(info.node.cards for info in infos)
    return sorted(info.name for info in infos if info.node.problem or none_reported)


def _reasons(snapshot: Snapshot, pod: Pod) -> list[Reason]:
    nodes = defaultdict[str, list[str]](list)
    for what, where in reasons_by_node(snapshot, Fitter(snapshot, Waiting(pod)), ~snapshot.vacant):
        nodes[what] += (snapshot.by_position[at].name for at in np.flatnonzero(where).tolist())
    found = [Reason(what, sorted(names)) for what, names in nodes.items()]
    return sorted(found, key=lambda reason: (-len(reason.nodes), reason.reason))


def _nearest_first(snapshot: Snapshot, pod: Pod, possible: Collection[str]) -> list[NodeInfo]:
    """Nodes that could ever hold the pod, then those that it is allowed on, then by free block."""
    fitter = Fitter(snapshot, Waiting(pod))
    allowed = fitter.passing([*fitter.by_node, *fitter.by_pods])

    def distance(info: NodeInfo) -> tuple[bool, bool, int, str]:
        block = _largest_block(info, pod).memory
        return info.name not in possible, not allowed[info.at], -block, info.name

    infos = [info for info in snapshot.nodes.values() if info.node.cards or not pod.needs.requests]
    return sorted(infos, key=distance)


def _near(blocking: Snapshot, pod: Pod, info: NodeInfo) -> Near:
    alone = np.arange(len(blocking.vacant)) == info.at
    reason, _ = next(reasons_by_node(blocking, Fitter(blocking, Waiting(pod)), alone))
    block = _largest_block(info, pod)
    mib = max(block.memory, 0)
    return Near(info.name, format_mib(mib), mib, max(block.compute, 0), reason)


def _largest_block(info: NodeInfo, pod: Pod) -> Space:
    spaces = usable_cards(info, info.free, pod.needs).values()
    return max(spaces, key=lambda space: (space.memory, space.compute), default=Space(0, 0, 0))
