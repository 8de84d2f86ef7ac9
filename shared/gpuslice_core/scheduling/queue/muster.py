"""Which waiting members of a gang must start together, or why they cannot yet."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as changed

from msgspec.structs import replace

from gpuslice_core.model.entries import Waiting
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.text import quoted, some_of
from gpuslice_core.scheduling.queue.grouping import likeness, seniority
from gpuslice_core.scheduling.score.policies import problem_with
from gpuslice_core.scheduling.state.pools import only_on
from gpuslice_core.scheduling.state.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Muster:
    """A gang as one unit of the queue. It ranks as its `lead` does."""

    member: Membership
    lead: Waiting
    size: int
    topology: str = ""
    problem: str = ""  # Why it holds and blocks nothing. It has no `shapes` then.
    shapes: Sequence[Sequence[Waiting]] = ()  # Those that start, with like ones together.
    uids: Collection[str] = field(default_factory=frozenset)
    resumes: bool = False  # Other members run already.
    kinds: Collection[tuple[str, int]] | None = None  # The only cards to try, if not all.

    def __iter__(self) -> Iterator[Waiting]:
        return (member for shape in self.shapes for member in shape)

    def __str__(self) -> str:
        return f"gang {self.member.name}"

    def guise(self, member: Waiting) -> Waiting:
        """The member with the rank of its gang. A replacement is older than any other pod."""
        lead = self.lead
        created = 0 if self.resumes else lead.pod.created
        pod = replace(member.pod, priority=lead.pod.priority, created=created)
        member = changed(
            member, pod=pod, arrival=lead.arrival, headroom=lead.headroom, fellows=self.uids
        )
        return member if self.kinds is None else only_on(member, self.kinds)

    def as_guaranteed(self) -> "Muster":
        return changed(self, kinds=tuple(self.lead.headroom))

    def as_borrowed(self) -> "Muster":
        return changed(self, lead=changed(self.lead, headroom={}))


def muster(
    snapshot: Snapshot, waiting: Collection[Waiting], backing_off: Container[str]
) -> Muster | None:
    """None if these members may start singly."""
    in_order = sorted(waiting, key=seniority)
    ready = [each for each in in_order if each.uid not in backing_off]
    lead = (ready or in_order)[0]
    member = lead.pod.gang
    assert member
    size, topology, _ = snapshot.catalog.terms_of(member)
    found = Muster(member, lead, size, topology, resumes=snapshot.gangs.has_started(member.key))
    if problem := _discord(snapshot, found, in_order):
        return changed(found, problem=problem)
    if not (missing := snapshot.gangs.missing(member, (each.pod.owner for each in in_order))):
        return None
    if problem := _absence(found, missing, in_order, ready):
        return changed(found, problem=problem)
    shapes = defaultdict[Hashable, list[Waiting]](list)
    for each in ready[:missing]:
        is_below = each.pod.priority != lead.pod.priority  # It goes by the lead's all the same.
        shapes[likeness(snapshot, found.guise(each) if is_below else each)].append(each)
    uids = frozenset(each.uid for each in ready[:missing])
    return changed(found, shapes=list(shapes.values()), uids=uids)


def _discord(snapshot: Snapshot, gang: Muster, waiting: list[Waiting]) -> str:
    members = [(each.pod.ref.name, each.pod.owner, each.pod.gang) for each in waiting]
    for _, _, booking in snapshot.gangs.running(gang.member.key):
        members.append((booking.name, booking.owner, booking.gang))
    owners, first = dict[str, str](), gang.lead.pod.ref.name
    for name, owner, member in members:
        assert member
        size, topology, problem = snapshot.catalog.terms_of(member)
        if problem:
            return problem
        if size <= 1 < gang.size:  # Of an earlier stage of a JobSet.
            continue
        if size != gang.size:
            said = f"its size: {first} says {gang.size}, and {name} says {size}"
            return f"The members of {gang} disagree about {said}."
        if topology != gang.topology:
            one, other = (quoted(key) if key else "none" for key in (gang.topology, topology))
            said = f"its topology: {first} says {one}, and {name} says {other}"
            return f"The members of {gang} disagree about {said}."
        if size > 1 and owners.setdefault(member.controller, owner) != owner:
            return f"Its {gang} waits for the pods of an earlier {member.controller} to be deleted."
    return ""


def _absence(gang: Muster, missing: int, waiting: list[Waiting], ready: list[Waiting]) -> str:
    if len(waiting) < missing:
        return (
            f"Its {gang} is incomplete: {gang.size - missing + len(waiting)} of {gang.size} "
            "pods exist."
        )
    if len(ready) < missing:
        late = sorted({each.pod.ref.name for each in waiting} - {e.pod.ref.name for e in ready})
        return f"Its {gang} waits until {some_of(late)} may be tried again."
    for each in ready[:missing]:
        if problem := problem_with(each.pod.needs):
            return f"Its {gang} cannot start, because of {each.pod.ref.name}. {problem}"
    return ""
