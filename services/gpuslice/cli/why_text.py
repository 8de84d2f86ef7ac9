"""An answer, as the lines that `gpuslice why` prints."""

from collections.abc import Iterator

from rich.text import Text

from gpuslice.cli.render import Printable, heading, share, table
from gpuslice.cli.survey_text import card_lines
from gpuslice.survey.answer import Answer, WorkloadView
from gpuslice_core.model.text import counted, plain, some_of

_STYLES = {"never": "bold red", "wait": "bold yellow", "fits": "bold green", "bound": "bold green"}


def lines(answer: Answer, wide: bool) -> Iterator[Printable]:
    asks = f" asks for {'; '.join(answer.requests)}." if answer.requests else ""
    if workload := answer.workload:
        yield Text.assemble((plain(workload.name), "bold"), _pods_of(workload))
    if answer.name:
        yield Text.assemble((f"{answer.namespace}/{answer.name}", "bold"), asks)
    yield Text(plain(answer.summary), _STYLES.get(answer.verdict, "bold"))
    yield from (Text(plain(line)) for line in _facts(answer))
    yield from (Text(plain(warning), "yellow") for warning in answer.warnings)
    if answer.shares:
        yield Text()
    for own in () if answer.cards else answer.shares:
        yield Text(f"  {share(own.memory_mib, own.compute)} of the card {plain(own.uuid)}")
    for card in answer.cards:
        yield from card_lines(card, max(len(plain(each.model)) for each in answer.cards), True)
    if_empty = ", even if all nodes were empty" * answer.emptied
    if answer.reasons:
        yield from heading("Reasons" + if_empty)
    for each in answer.reasons:
        where = some_of(each.nodes, len(each.nodes) if wide else 4)
        yield Text.assemble(
            f"  {counted(len(each.nodes), 'node')} {plain(each.reason)}: ", (where, "dim")
        )
    if answer.nearest:
        yield from heading("Nearest nodes" + if_empty)
        rows = [(n.node, n.largest_free, f"{n.free_compute}%", n.reason) for n in answer.nearest]
        largest = "LARGEST WHEN EMPTY" if answer.emptied else "LARGEST FREE"
        yield from table(("NODE", largest, "COMPUTE", "REASON"), rows, "  ")
    if answer.help:
        yield from heading("What would help" if answer.reasons else "Next")
    for step in answer.help:
        yield Text(f"  - {plain(step)}")
    if answer.condition and answer.verdict != "bound":
        yield from heading("Its condition says")
        yield Text(f"  {plain(answer.condition)}")
    if answer.hidden:
        yield Text()
        yield Text("*/pod-N is a pod of another namespace.", "dim")


def _facts(answer: Answer) -> Iterator[str]:
    waits = answer.verdict in ("wait", "fits")
    if gang := answer.gang:
        running = f"{len(gang.running)} running on {counted(len(gang.nodes), 'node')}"
        counts = [running] * bool(gang.running)
        counts += [f"{len(gang.waiting)} waiting"] * bool(gang.waiting)
        yield f"Gang {gang.name}, of size {gang.size}, is {gang.state}: {', '.join(counts)}."
    if answer.standing:
        where = "within" if answer.standing == "guaranteed" else "outside"
        yield (
            f"It is {answer.standing}: {where} the guarantee of team {answer.team}, "
            f"at priority {answer.priority}."
        )
    if answer.ahead and waits:
        yield f"It is behind {counted(answer.ahead, 'waiting pod')} in the queue for such cards."
    if answer.nominated and waits:
        yield f"It is nominated for {answer.nominated}: room that comes free there is kept for it."
    if limit := answer.limit:
        yield f"It is {limit}{': ' * bool(limit.why)}{limit.why}."
    if answer.preemption:
        yield answer.preemption


def _pods_of(workload: WorkloadView) -> str:
    pods = {"waiting": workload.waiting, "bound": workload.bound, "finished": workload.finished}
    counts = [f"{len(names)} {state}" for state, names in pods.items() if names]
    total = sum(map(len, pods.values()))
    return f" has {counted(total, 'pod')}: {', '.join(counts)}." if total else ""
