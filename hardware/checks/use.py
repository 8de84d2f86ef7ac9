"""Does utilisation, of the card and of the process, rise with work and fall without it?"""

import time
from collections.abc import Callable

from hardware.child import Child
from hardware.machine import Machine
from hardware.nvml import Card
from hardware.outcome import Figures, expect

# The child keeps a kernel running nearly all the time, so a true figure is near 100 or 0.
_WORKING, _IDLE = 50, 10
_WINDOW = 2  # Seconds of samples. NVML's sample period is up to 1 s.


def check(machine: Machine, card: Card, figures: Figures) -> None:
    with machine.borrow(card) as start:
        child = start()
        _follows_work(machine, child, "card", card.utilisation, figures)
        # In a pid namespace NVML knows the child by another pid.
        pids = {child.pid, *(process.pid for process in card.processes())}

        def of_the_child() -> int:
            samples = card.process_utilisation(since=time.time() - _WINDOW)
            anonymous = len(pids) == 1 and machine.in_pid_namespace()
            return max((used for pid, used in samples if anonymous or pid in pids), default=0)

        _follows_work(machine, child, "process", of_the_child, figures)


def _follows_work(
    machine: Machine, child: Child, subject: str, read: Callable[[], int], figures: Figures
) -> None:
    def reaches(state: str, wanted: range) -> None:
        key = f"{subject}_{state}_percent"

        def holds() -> bool:
            figures[key] = percent = read()
            return percent in wanted

        reached = machine.eventually(holds)
        expect(reached, f"the {subject}'s utilisation is {figures[key]}% with the child {state}")

    child.ask("work")
    reaches("working", range(_WORKING, 101))
    child.ask("idle")
    reaches("idle", range(_IDLE + 1))
