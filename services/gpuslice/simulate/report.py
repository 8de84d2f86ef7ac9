"""The two questions: how tightly a policy packs a trace, and whether these very pods fit.

What the functions return is what `gpuslice simulate --output json` prints.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from gpuslice.simulate.inputs import Inputs
from gpuslice.simulate.node_types import NodeType
from gpuslice.simulate.purchase import Purchase, advise
from gpuslice.simulate.run import Outcome, Simulation
from gpuslice_core.diagnosis.utilisation import utilisation

Progress = Callable[[float], None]
Totals = dict[str, dict[str, float]]  # By model.


def under_load(
    inputs: Inputs, policy: str, load: float, seeds: Sequence[int], progress: Progress
) -> dict[str, Any]:
    outcomes, totals = [], []
    for done, seed in enumerate(seeds):
        simulation = Simulation(inputs, policy)

        def advance(part: float, done: int = done) -> None:
            progress((done + part) / len(seeds))

        outcomes.append(simulation.run(simulation.arrivals(load, seed), advance))
        totals.append(_by_model(simulation))
    return _summary(inputs, simulation, policy, outcomes, totals) | {
        "seeds": list(seeds),
        "allocation_at_100_by_seed": [_at_100([outcome]) for outcome in outcomes],
    }


def as_given(
    inputs: Inputs, policy: str, types: Sequence[NodeType], progress: Progress
) -> dict[str, Any]:
    simulation = Simulation(inputs, policy)
    outcome = simulation.run(inputs.pods, progress, gangs=True)
    snapshot, unplaced, ran = simulation.snapshot, outcome.unplaced, set(inputs.placed_again)
    infos = snapshot.nodes.values()
    used = sum(any(booking.cards for booking in info.bookings.values()) for info in infos)
    commonest = sorted(simulation.reasons(unplaced).items(), key=lambda r: -len(r[1]))[:10]
    summary = _summary(inputs, simulation, policy, [outcome], [_by_model(simulation)])
    summary["running"]["unplaced"] = sum(pod.ref in ran for pod in unplaced)
    purchase = advise(snapshot, unplaced, simulation.quorums(unplaced), types, simulation.volume)
    return summary | {
        "nodes_used": used,
        "reasons": {reason: len(pods) for reason, pods in commonest},
        "names_by_reason": {reason: list(dict.fromkeys(pods)) for reason, pods in commonest},
        **_advice(purchase),
    }


def _advice(purchase: Purchase) -> dict[str, Any]:
    by_name = Counter[str]()
    for kind, count in purchase.nodes.items():
        by_name[kind.name] += count
    return {
        "copies_needed": by_name,
        "buy": [
            {
                "like": kind.name,
                "nodes": count,
                "cards": kind.cards,
                "labels": dict(kind.location),
                "price": None if kind.price is None else float(kind.price * count),
            }
            for kind, count in purchase.nodes.items()
        ],
        "buy_cut_short": purchase.cut_short,
        "hopeless": len(purchase.left),
        "hopeless_names": list(dict.fromkeys(pod.ref.name for pod in purchase.left)),
        "new_domains": purchase.new_domains,
    }


def _by_model(simulation: Simulation) -> Totals:
    """A card counts as booked by the larger of the booked shares of its memory and its compute."""
    totals: Totals = defaultdict(lambda: defaultdict(float))
    for use in utilisation(simulation.snapshot, ()):
        total, size = totals[use.card.model], use.card.memory_mib
        total["cards"] += 1
        total["cards_in_use"] += bool(use.booked_mib or use.booked_compute)
        total["booked_cards"] += max(use.booked_mib / (size or 1), use.booked_compute / 100)
        total["memory_mib"] += size
        total["booked_memory_mib"] += use.booked_mib
    return totals


def _mean(amounts: list[float]) -> float:
    mean = round(fmean(amounts), 2)
    return int(mean) if mean.is_integer() else mean


def _summary(
    inputs: Inputs,
    simulation: Simulation,
    policy: str,
    outcomes: list[Outcome],
    totals: list[Totals],
) -> dict[str, Any]:
    return {
        "policy": policy,
        "nodes": len(simulation.snapshot.nodes),
        "cards": simulation.cards,
        "models": {
            model: {key: _mean([each[model][key] for each in totals]) for key in first}
            for model, first in sorted(totals[0].items())
        },
        "running": {"kept": inputs.kept, "placed_again": len(inputs.placed_again)},
        "allocation_at_100": _at_100(outcomes),
        "load": round(fmean(outcome.load for outcome in outcomes), 2),
        "allocation": round(fmean(outcome.allocation for outcome in outcomes), 2),
        "placed": round(fmean(outcome.placed for outcome in outcomes)),
        "unplaced": round(fmean(len(outcome.unplaced) for outcome in outcomes)),
        "curve": [round(fmean(at), 2) for at in zip(*(o.curve for o in outcomes), strict=False)],
    }


def _at_100(outcomes: list[Outcome]) -> float | None:
    if any(len(outcome.curve) <= 100 for outcome in outcomes):
        return None
    return round(fmean(outcome.curve[100] for outcome in outcomes), 2)
