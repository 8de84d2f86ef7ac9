"""Cards in use and jobs in the queue over time, stacked by team, as SVG."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuslice.simulate.drawing import COLOURS, document, text
from gpuslice.simulate.jobs.job import Outcome
from gpuslice.simulate.jobs.report import by_team, span
from gpuslice.simulate.jobs.study import Run

Series = NDArray[np.float64]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _PANEL = 860, 520, 60, 680, 180
_STEPS = 310  # Two pixels each.
_LONGEST_NAME = 18


def svg(run: Run) -> str:
    seconds, teams = span(run) or 1, _largest_teams(run)
    edges = np.linspace(0, seconds, _STEPS + 1)
    used = [means([s for each in own for s in each.stints], edges) for _, own in teams]
    queued = [means([(*w, 1) for each in own for w in each.waits()], edges) for _, own in teams]
    units = (("Days", 86400), ("Hours", 3600), ("Minutes", 60))
    unit, size = next((each for each in units if seconds >= 3 * each[1]), ("Seconds", 1))
    parts = [
        *_panel(f"Cards in use, of {run.cards}", used, 40, run.cards, seconds / size),
        *_panel("Jobs in the queue", queued, 285, 1, seconds / size),
        text((_LEFT + _RIGHT) / 2, _HEIGHT - 12, f"{unit} since the first job"),
    ]
    for row, ((name, _), colour) in enumerate(zip(teams, COLOURS, strict=False)):
        y = 40 + 22 * (len(teams) - 1 - row)  # In the order of the stack.
        label = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
        parts.append(f'<rect x="{_RIGHT + 20}" y="{y}" width="12" height="12" fill="{colour}"/>')
        parts.append(text(_RIGHT + 38, y + 11, label, anchor="start"))
    return document(_WIDTH, _HEIGHT, parts)


def means(stretches: list[tuple[float, float, float]], edges: Series) -> Series:
    """The mean total between each two edges. A stretch is a start, an end and an amount."""
    starts, ends, amounts = np.array(stretches or [(0, 0, 0)], np.float64).T
    order = np.argsort(times := np.concatenate([starts, ends]))
    times, levels = times[order], np.concatenate([amounts, -amounts])[order].cumsum()
    area = np.concatenate([[0], (levels[:-1] * np.diff(times)).cumsum()])
    found: Series = np.diff(np.interp(edges, times, area)) / np.diff(edges)
    return found


def _largest_teams(run: Run) -> list[tuple[str, list[Outcome]]]:
    """By use. Those for which there is no colour left share the last."""

    def use(team: tuple[str, list[Outcome]]) -> float:
        return sum((s.end - s.start) * s.cards for each in team[1] for s in each.stints)

    teams = sorted(by_team(run).items(), key=use, reverse=True)
    if len(teams) <= len(COLOURS):
        return teams
    named, rest = teams[: len(COLOURS) - 1], teams[len(COLOURS) - 1 :]
    return [*named, (f"{len(rest)} other teams", [each for _, own in rest for each in own])]


def _panel(title: str, layers: list[Series], top: int, least: float, last: float) -> Iterator[str]:
    """Its axes go up to `least` or the highest stack, and along to `last`."""
    stacks, bottom = np.cumsum(layers, axis=0), top + _PANEL
    most = max(least, round(float(stacks.max()), 6), 1)
    yield text((_LEFT + _RIGHT) / 2, top - 14, title)
    for tick in _ticks(most):
        y = round(bottom - tick / most * _PANEL, 1)
        yield f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>'
        yield text(_LEFT - 8, y + 4, tick, anchor="end")
    for tick in _ticks(last):
        yield text(round(_LEFT + tick / last * (_RIGHT - _LEFT), 1), bottom + 18, tick)
    step = (_RIGHT - _LEFT) / _STEPS
    for stack, colour in reversed(list(zip(stacks, COLOURS, strict=False))):
        outline = "".join(f"V{y:.1f}h{step:g}" for y in bottom - stack / most * _PANEL)
        yield f'<path d="M{_LEFT} {bottom}{outline}V{bottom}Z" fill="{colour}"/>'


def _ticks(most: float) -> range:
    """Up to nine round numbers."""
    power = 10 ** max(0, math.floor(math.log10(most / 8)))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= most / 8)
    return range(0, int(most) + 1, step)
