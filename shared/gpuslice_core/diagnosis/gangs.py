"""How each gang stands, and the long answer to why one waits."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from gpuslice_core.diagnosis import remedies
from gpuslice_core.diagnosis.diagnose import diagnose
from gpuslice_core.diagnosis.findings import Diagnosis, GangState, GangView, Verdict
from gpuslice_core.model import names
from gpuslice_core.model.pod import Pod
from gpuslice_core.model.text import counted, some_of
from gpuslice_core.scheduling.gang.assembly import assemble
from gpuslice_core.scheduling.gang.explain import explain_gang, lacks_topology, where_stuck
from gpuslice_core.scheduling.queue.gang_room import GangRoom, past_limit
from gpuslice_core.scheduling.queue.muster import Muster
from gpuslice_core.scheduling.state.snapshot import Snapshot


def gang_views(snapshot: Snapshot, waiting: Iterable[Pod]) -> dict[str, GangView]:
    """By key, for every gang with a member that runs or waits."""
    members: dict[str, list[Pod]] = {key: [] for key in snapshot.gangs}
    for pod in waiting:
        if pod.gang:
            members.setdefault(pod.gang.key, []).append(pod)
    return {key: view for key, pods in members.items() if (view := _view(snapshot, key, pods))}


def _view(snapshot: Snapshot, key: str, waiting: Sequence[Pod]) -> GangView | None:
    running = snapshot.gangs.running(key)
    if running:
        namespace, member = running[0].booking.namespace, running[0].booking.gang
    elif waiting:
        namespace, member = waiting[0].needs.namespace, waiting[0].gang
    else:
        return None
    if not member or not ((terms := snapshot.catalog.terms_of(member)).size > 1 or terms.problem):
        return None
    if not snapshot.gangs.has_started(key):
        state = GangState.WAITING
    elif snapshot.gangs.missing(member, (pod.owner for pod in waiting)):
        state = GangState.HALF_BOUND
    else:
        state = GangState.RUNNING
    return GangView(
        namespace,
        member.name,
        terms.size,
        state,
        running=sorted(each.booking.name for each in running),
        waiting=sorted(pod.ref.name for pod in waiting),
        nodes=sorted({each.node for each in running}),
        topology=terms.topology,
    )


def diagnose_gang(snapshot: Snapshot, gang: Muster, leaving: Collection[str] = ()) -> Diagnosis:
    found = _diagnose(snapshot, gang, leaving)
    if gang.resumes:
        found.help.append(
            "The rest of the gang runs. If it stays half bound for the allocator's --gang-timeout, "
            "it is evicted whole."
        )
    return found


def _diagnose(snapshot: Snapshot, gang: Muster, leaving: Collection[str]) -> Diagnosis:
    if gang.problem:
        advice = (
            "See that its controller creates all pods at once, that no quota refuses one, and that "
            "they agree on the size. Meanwhile those that wait hold and block nothing."
        )
        return Diagnosis(Verdict.WAIT, gang.problem, help=[advice])
    if limit := past_limit(snapshot, gang):
        is_too_large = bool(past_limit(snapshot, gang, alone=True))
        verdict = Verdict.NEVER if is_too_large else Verdict.WAIT
        return Diagnosis(verdict, limit, help=remedies.for_limit(gang.lead.pod, is_too_large))
    assembly = assemble(snapshot, room := GangRoom(snapshot, gang))
    if assembly and not assembly.next_member:
        nodes = some_of(sorted({each.node for each in assembly.placements}))
        return Diagnosis(Verdict.FITS, f"Its {gang} fits now, on {nodes} for one.")
    summary = explain_gang(snapshot, gang, where_stuck(assembly) if assembly else "")
    if lacks_topology(snapshot, gang):
        advice = f"Give the nodes that label, or correct {names.GANG_TOPOLOGY}."
        return Diagnosis(Verdict.NEVER, summary, help=[advice])
    never = GangRoom(snapshot, gang, empty=True).shortfall()
    found = Diagnosis(Verdict.NEVER if never else Verdict.WAIT, summary)
    if not (short := never or room.shortfall()):
        return found
    sample = short.sample.pod
    if not short.most:  # What would help one member is the first step for all.
        alone = diagnose(snapshot, sample, leaving)
        steps = [f"For {sample.ref.name} alone: {step}" for step in alone.help]
        found = replace(alone, verdict=found.verdict, summary=summary, help=steps)
    lacking = counted(short.wanted - short.most, "more pod")
    how = "Add nodes" if never else "Wait, or add nodes"
    found.help.insert(0, f"{how}: the gang needs room for {lacking} like {sample.ref.name}.")
    if gang.topology:
        found.help.append(f"Without {names.GANG_TOPOLOGY}, its members could use any node.")
    return found
