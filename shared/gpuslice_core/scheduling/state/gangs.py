"""The members of each gang that have a node, or have succeeded. The queue has those that wait."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from gpuslice_core.model.booking import Placed
from gpuslice_core.model.catalog import Catalog
from gpuslice_core.model.gang import Membership

_MOST_DELETED = 10_000  # Successes that are remembered after their pods were deleted.


@dataclass(slots=True)
class _Gang:
    placed: dict[str, Placed] = field(default_factory=dict)
    succeeded: dict[str, str] = field(default_factory=dict)  # The owner of each, by UID.
    # The clock when each member left without success, until it or another comes in its place.
    lost: dict[str, int] = field(default_factory=dict)
    priorities: set[int] = field(default_factory=set)  # Of all that have had a node.
    version: int = 0
    core: tuple[Hashable, dict[str, Placed]] | None = None


class Gangs:
    def __init__(self, catalog: Catalog) -> None:
        self.clock = 0  # Counts changes.
        self.terms_as_of = 0  # The clock when any gang's terms may last have changed.
        self.uneven: set[str] = set()  # The keys of those whose members may differ in priority.
        self._catalog = catalog
        self._gangs: dict[str, _Gang] = {}
        self._gang_of_success: dict[str, str] = {}
        self._deleted: dict[str, None] = {}  # The UIDs of successes, oldest first.
        self._emptied: set[str] = set()
        self.note_successes(catalog.succeeded)

    def __iter__(self) -> Iterator[str]:
        """The keys of those with a member on a node."""
        return (key for key, gang in self._gangs.items() if gang.placed)

    def version_of(self, key: str) -> tuple[int, int]:
        """The clock when its members last changed, and when its terms may last have."""
        return self._of(key).version, self.terms_as_of

    def placed(self, key: str) -> Collection[Placed]:
        return self._of(key).placed.values()

    def running(self, key: str) -> list[Placed]:
        """Those that are bound or reserved, and are not on their way out."""
        placed = self.placed(key)
        return [p for p in placed if not (p.booking.terminating or p.booking.preempted_for)]

    def has_started(self, key: str) -> bool:
        """An outsider that runs ahead does not start its gang."""
        return any(p.booking.gang and not p.booking.gang.outsider for p in self.running(key))

    def has_lost_one(self, key: str, since: int) -> bool:
        """Whether a member is on its way out, or has left without success after this `clock`."""
        gang = self._of(key)
        is_leaving = len(self.running(key)) < len(gang.placed)
        return is_leaving or any(clock >= since for clock in gang.lost.values())

    def missing(self, member: Membership, owners: Iterable[str] = ()) -> int:
        """How many more must start to make the gang whole. `owners` are of waiting members."""
        size, running = self._catalog.terms_of(member).size, self.running(member.key)
        if size <= max(len(running), 1):
            return 0
        present = {*owners, *(each.booking.owner for each in running)} - {""}
        own, others = 0, 0
        for uid, owner in self._of(member.key).succeeded.items():
            own += owner in present
            is_bare = not owner and uid not in self._deleted
            others += owner not in present and (bool(running) or is_bare)
        # Whole gangs of other controllers, or of none, are earlier runs under the same name.
        return max(size - len(running) - own - others % size, 0)

    def core(self, member: Membership) -> dict[str, Placed]:
        """Those that are evicted together. Members beyond the size are units of their own."""
        gang, version = self._of(member.key), self.version_of(member.key)
        if not gang.core or gang.core[0] != version:
            staying = [each for each in gang.placed.values() if not each.booking.terminating]
            staying.sort(key=lambda p: (p.booking.started, p.booking.created, p.booking.pod))
            size = self._catalog.terms_of(member).size
            gang.core = version, {each.uid: each for each in staying[: size if size > 1 else 0]}
        return gang.core[1]

    def priority(self, member: Membership) -> float:
        """That of its highest member, which may be one without a card."""
        return max(
            (each.booking.priority for each in self.core(member).values()), default=-math.inf
        )

    def count(self, key: str, member: Placed, change: int) -> None:
        """A booking that changes is taken out and put back. Call `tidy` after both."""
        gang, uid = self._gangs.setdefault(key, _Gang()), member.uid
        if change > 0:
            gang.placed[uid] = member
            gang.priorities.add(member.booking.priority)
            if len(gang.priorities) > 1:
                self.uneven.add(key)
            gang.lost.pop(uid if uid in gang.lost else next(iter(gang.lost), ""), None)
        elif uid in gang.placed and gang.placed[uid].node == member.node:  # It may have moved.
            del gang.placed[uid]
            if uid not in gang.succeeded:
                gang.lost[uid] = self.clock
        self._touch(key)

    def tidy(self) -> None:
        """A gang that has no member on a node is over, but for its successes."""
        while self._emptied:
            if not (gang := self._gangs[key := self._emptied.pop()]).placed:
                gang.lost.clear()
                gang.priorities.clear()
                self.uneven.discard(key)
                if not gang.succeeded:
                    del self._gangs[key]

    def note_successes(self, uids: Iterable[str]) -> None:
        """A success outlasts its pod, or clearing up would make a gang look broken."""
        for uid in uids:
            if success := self._catalog.succeeded.get(uid):
                gang = self._gangs.setdefault(success.gang, _Gang())
                gang.succeeded[uid] = success.owner
                gang.lost.pop(uid, None)
                self._gang_of_success[uid] = success.gang
                self._deleted.pop(uid, None)
            else:
                self._deleted[uid] = None
            self._touch(self._gang_of_success[uid])
        while len(self._deleted) > _MOST_DELETED:
            del self._deleted[uid := next(iter(self._deleted))]
            del self._gangs[key := self._gang_of_success.pop(uid)].succeeded[uid]
            self._touch(key)
        self.tidy()

    def terms_changed(self) -> None:
        self.clock = self.terms_as_of = self.clock + 1

    def _of(self, key: str) -> _Gang:
        return self._gangs.get(key) or _Gang()

    def _touch(self, key: str) -> None:
        gang = self._gangs[key]
        self.clock = gang.version = self.clock + 1
        if not gang.placed:
            self._emptied.add(key)
