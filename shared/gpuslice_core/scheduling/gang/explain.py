"""Telling the members of a gang why it waits. All get the same reason."""

from gpuslice_core.model.text import counted, quoted
from gpuslice_core.scheduling.filter.domains import domains
from gpuslice_core.scheduling.filter.explain import explain
from gpuslice_core.scheduling.gang.assembly import Assembly
from gpuslice_core.scheduling.queue.gang_room import GangRoom, Shortfall, past_limit
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.state.snapshot import Snapshot


def explain_gang(snapshot: Snapshot, gang: Muster, stuck: str = "") -> str:
    """`stuck` is from its last try, for when counting finds room enough."""
    if problem := gang.problem or past_limit(snapshot, gang):
        return problem
    goal = "be made whole" if gang.resumes else "start"
    if never := GangRoom(snapshot, gang, empty=True).shortfall():
        lack = _lack(snapshot, gang, never)
        return f"Its {gang} can never {goal} on today's nodes, even empty. {lack}"
    waits = f"Its {gang} needs room for {counted(len(gang.uids), 'pod')} to {goal}."
    if short := GangRoom(snapshot, gang).shortfall():
        return f"{waits} {_lack(snapshot, gang, short)}"
    return f"{waits} {stuck or 'They do not all fit in one place.'}"


def where_stuck(assembly: Assembly) -> str:
    if not (member := assembly.next_member):
        return ""
    placed, name = len(assembly.placements), member.pod.ref.name
    return f"With {placed} of them placed, for {name}: {explain(assembly.draft, member)}"


def lacks_topology(snapshot: Snapshot, gang: Muster) -> bool:
    """The gang must share a label that none of the nodes has."""
    return bool(gang.topology and snapshot.nodes) and not domains(snapshot, gang.topology).any()


def _lack(snapshot: Snapshot, gang: Muster, short: Shortfall) -> str:
    name = short.sample.pod.ref.name
    if lacks_topology(snapshot, gang):
        return f"No node has the label {quoted(gang.topology, 320)}."
    if not short.most:
        return f"For {name}: {explain(snapshot, gang.guise(short.sample))}"
    where = f" in one {quoted(gang.topology, 320)}" if gang.topology else ""
    return f"There is room{where} for {short.most} of its {short.wanted} pods like {name}."
