"""Can a process really take what the agent would offer: the total, less the driver's reserve?"""

from hardware.machine import Machine
from hardware.nvml import Card
from hardware.outcome import Figures, NotRun, expect

_TOLERANCE_MIB = 128  # For page tables, and for what an idle card shows in use.


def check(machine: Machine, card: Card, figures: Figures) -> None:
    with machine.borrow(card) as start:
        device = machine.cuda()[card.uuid()]
        if device["integrated"]:
            raise NotRun("the card's memory is the machine's RAM, which this must not fill")
        before = card.memory()
        offered = before.total - before.reserved
        child = start()
        context = before.free - card.memory().free
        figures.update(offered_mib=offered, cuda_total_mib=device["total_mib"], context_mib=context)
        taken = child.ask("take", offered)
    short = offered - context - taken
    figures.update(taken_mib=taken, short_mib=short)
    expect(short <= _TOLERANCE_MIB, f"{short} MiB of the offer cannot be had: set --memory-margin")
