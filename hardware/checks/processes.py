"""Does NVML list each process on a shared card with its pid and memory, and only while it runs?"""

from collections import Counter
from collections.abc import Callable

from hardware.child import Child
from hardware.machine import Machine
from hardware.nvml import Card
from hardware.outcome import Failed, Figures, NotRun, expect

_SIZES_MIB = (128, 320)  # Far enough apart to tell the children's entries from each other.
_TOLERANCE_MIB = 32
_NAMESPACE = "this is a pid namespace (run it on the host, or with the host's pids)"


def check(machine: Machine, card: Card, figures: Figures) -> None:
    with machine.borrow(card) as start:
        exclusive = card.compute_mode() == "EXCLUSIVE_PROCESS"
        sizes = _SIZES_MIB[:1] if exclusive else _SIZES_MIB
        children = [_add(machine, card, start, mib, figures) for mib in sizes]
        listed = sorted(process.pid for process in card.processes())
        figures["pids_match"] = match = listed == sorted(child.pid for child in children)
        while children:
            children.pop().end()
            gone = machine.eventually(lambda: len(card.processes()) == len(children))
            expect(gone, "the list is wrong after a child has ended")
    if not match and machine.in_pid_namespace():
        raise NotRun(f"memory and exits are right, but NVML shows other pids: {_NAMESPACE}")
    expect(match, "NVML lists the children under other pids")
    if exclusive:
        raise NotRun("one child is listed rightly, but EXCLUSIVE_PROCESS mode admits no second")


def _add(
    machine: Machine, card: Card, start: Callable[[], Child], mib: int, figures: Figures
) -> Child:
    """Starts a child that takes `mib`, and expects its own entry to grow by that much."""
    others = card.processes()
    child = start()
    if not machine.eventually(lambda: len(card.processes()) > len(others)):
        if machine.in_pid_namespace():
            raise NotRun(f"NVML does not list the child: {_NAMESPACE}")
        raise Failed("NVML does not list the child")

    def listed_mib() -> int:
        # Goes by what is new in the list, because in a pid namespace the pid tells nothing.
        new = list((Counter(card.processes()) - Counter(others)).elements())
        own = [process for process in new if process.pid == child.pid] or new
        expect(len(own) == 1, f"{len(own)} entries of the list changed for one child")
        if own[0].mib is None:
            raise NotRun("NVML does not tell a process's memory here")
        return own[0].mib

    context = listed_mib()
    expect(child.ask("take", mib) == mib, f"a child could not take {mib} MiB")
    close = machine.eventually(lambda: abs(listed_mib() - context - mib) <= _TOLERANCE_MIB)
    growth = listed_mib() - context
    figures[f"child_{len(others) + 1}"] = {"context_mib": context, "took": mib, "grew_by": growth}
    expect(close, f"a child took {mib} MiB, and its entry grew by {growth} MiB")
    return child
