"""A team's budget, as the annotations of its Namespaces state it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.objects import Object
from gpuslice_core.model.quantity import MIB, format_mib, mebibytes, units
from gpuslice_core.model.record import Record
from gpuslice_core.model.text import comma_list, quoted

MAX_LENGTH = 2000  # Of one annotation.
REST = ""  # The pool of all models that no figure names.

_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")


class Namespace(Record, frozen=True):
    labels: dict[str, str] = {}
    budget: dict[str, str] = {}  # The annotations, as written.
    idle_after: str = ""  # These three likewise.
    movable: str = ""
    hard_limits: str = ""


class Figure(NamedTuple):
    model: str  # As written, or REST.
    mib: int = 0
    cards: float = 0


Figures = dict[str, Figure]  # By case-folded model.


@dataclass
class Budget:
    """The sum over a team's namespaces. What cannot be read is left out, and is a problem."""

    namespaces: list[str]
    guarantee: Figures = field(default_factory=dict)
    limit: Figures = field(default_factory=dict)
    weight: float | None = None
    problems: list[str] = field(default_factory=list)


def read_namespace(found: Object) -> Namespace:
    given, keys = found.metadata.annotations, (names.GUARANTEE, names.LIMIT, names.WEIGHT)
    budget = {key: text[: MAX_LENGTH + 1] for key in keys if (text := given.get(key, "").strip())}
    others = (
        given.get(key, "")[:64] for key in (names.IDLE_AFTER, names.MOVABLE, names.HARD_LIMITS)
    )
    return Namespace(found.metadata.labels, budget, *others)


def team_of(name: str, namespaces: Mapping[str, Namespace]) -> str:
    namespace = namespaces.get(name)
    return (namespace and namespace.labels.get(names.TEAM)) or name


def read_budgets(namespaces: Mapping[str, Namespace]) -> dict[str, Budget]:
    """By team, for those that have a label or an annotation of ours."""
    members = defaultdict[str, list[str]](list)
    for name in sorted(namespaces):
        members[team_of(name, namespaces)].append(name)
    return {
        team: _read_budget(own, namespaces)
        for team, own in members.items()
        if any(namespaces[name].budget or names.TEAM in namespaces[name].labels for name in own)
    }


def read_figures(text: str) -> Figures:
    """Like `320Gi`, or `H100=8,A10=96Gi,64Gi`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"It has over {MAX_LENGTH} characters, which is the limit.")
    figures: Figures = {}
    for item in comma_list(text) or [text]:
        model, _, amount = (part.strip() for part in item.rpartition("="))
        if "=" in model or (not model and "=" in item):
            raise InputError(f"{quoted(item)} is not MODEL=AMOUNT. Separate figures with commas.")
        if model.casefold() in figures:
            raise InputError(f"It has two figures for {quoted(model) if model else 'the rest'}.")
        figures[model.casefold()] = _read_figure(model, amount)
    return figures


def read_weight(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{quoted(text)} is not a number of 0 or more, such as 2 or 0.5.")
    return float(text)


def format_cards(cards: float) -> str:
    return f"{round(cards, 2):g} card{'s' * (cards != 1)}"


def format_figure(figure: Figure) -> str:
    cards = format_cards(figure.cards) if figure.cards else ""
    memory = format_mib(figure.mib) if figure.mib or not cards else ""
    amount = " and ".join(filter(None, (cards, memory)))
    return f"{amount} of {figure.model}" if figure.model else amount


def _read_budget(members: list[str], namespaces: Mapping[str, Namespace]) -> Budget:
    budget = Budget(members)
    for name in members:
        for key, text in namespaces[name].budget.items():
            try:
                if key == names.WEIGHT:
                    budget.weight = (budget.weight or 0) + read_weight(text)
                else:
                    total = budget.guarantee if key == names.GUARANTEE else budget.limit
                    _add(total, read_figures(text).values())
            except InputError as error:
                budget.problems.append(f"{key} of the namespace {name} cannot be read. {error}")
    return budget


def _read_figure(model: str, amount: str) -> Figure:
    if _NUMBER.fullmatch(amount):
        if model or not float(amount):
            return Figure(model, cards=float(amount))
        raise InputError(
            f"{amount} has no unit. Write {amount}Gi for memory, or MODEL={amount} for cards."
        )
    try:
        size = units(amount)
    except InputError:
        size = -1
    if amount[-1:].isdigit() or size < 0 or 0 < size < MIB:
        example = "" if model else " For cards, write a model and a count, such as H100=2."
        raise InputError(f"{quoted(amount)} is not an amount of memory, such as 320Gi.{example}")
    return Figure(model, mebibytes(amount))


def _add(total: Figures, more: Iterable[Figure]) -> None:
    for model, mib, cards in more:
        old = total.get(model.casefold(), Figure(model))
        total[model.casefold()] = Figure(old.model, old.mib + mib, old.cards + cards)
