"""How a check ends. It passes by returning, and notes its measurements as it goes."""

from dataclasses import dataclass
from typing import Literal

Figures = dict[str, object]
Status = Literal["passed", "failed", "not run"]


class Failed(Exception):
    """The machine breaks an assumption. The message goes into the report, so it names no path."""


class NotRun(Exception):
    """The check cannot be made here, or not all of it. The message says why."""


@dataclass(frozen=True)
class Result:
    check: str
    card: int | None  # None for a check of the whole machine.
    status: Status
    reason: str
    figures: Figures


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)
