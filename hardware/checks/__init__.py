"""The checks, in the order in which they run. To add one, write a function and list it here."""

from collections.abc import Callable

from hardware.checks import agent, cdi, discovery, limits, links, mig, processes, reserve, use
from hardware.machine import Machine
from hardware.nvml import Card
from hardware.outcome import Figures

OF_THE_MACHINE: dict[str, Callable[[Machine, Figures], None]] = {
    "cuda": discovery.cuda_agrees,
    "links": links.check,
    "cdi": cdi.check,
}
# `processes` is the first to start a child on a card, so it is the one to notice leftovers.
OF_EACH_CARD: dict[str, Callable[[Machine, Card, Figures], None]] = {
    "discovery": discovery.identity,
    "health": discovery.health,
    "mig": mig.check,
    "processes": processes.check,
    "use": use.check,
    "reserve": reserve.check,
    "agent": agent.check,
    "limit": limits.memory,
    "frameworks": limits.frameworks,
    "pace": limits.pace,
}
