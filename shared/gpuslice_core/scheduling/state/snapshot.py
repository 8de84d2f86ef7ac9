"""All nodes, bookings and nominations in memory, indexed for placement."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from gpuslice_core.model.booking import Booking, Placed, ranked
from gpuslice_core.model.catalog import VOLUME_TABLES, Catalog
from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.mobility import says_yes
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.topology import AffinityTerm
from gpuslice_core.scheduling.state.gangs import Gangs
from gpuslice_core.scheduling.state.node_info import NodeInfo, marks
from gpuslice_core.scheduling.state.table import Table, grown
from gpuslice_core.scheduling.state.teams import Teams
from gpuslice_core.scheduling.state.view import Argument, Column, Rule

_Key = TypeVar("_Key", bound=Hashable)

_COLUMNS = 1024  # At 5,000 nodes, each takes 22 kB.


class Snapshot:
    """It is a `View`."""

    def __init__(self, catalog: Catalog | None = None) -> None:
        self.catalog = catalog or Catalog()
        self.teams, self.gangs = Teams(self.catalog), Gangs(self.catalog)
        self.nodes: dict[str, NodeInfo] = {}
        self.by_position: dict[int, NodeInfo] = {}
        self.vacant = np.ones(0, np.bool_)
        self.free, self.capacity = Table(), Table()
        self.nominees: dict[str, str] = {}
        self.moves: dict[str, str] = {}
        self.movable_namespaces: set[str] = set()
        self.with_nominations: set[str] = set()
        self.anti_affinity: Counter[AffinityTerm] = Counter()
        # How many nodes have each set of cards, as (model, size), whether open or not.
        self.card_sets: Counter[tuple[tuple[str, int], ...]] = Counter()
        self.shapes: Counter[tuple[int, int, int]] = Counter()  # And each (cards, CPU, memory).
        self.priorities: Counter[int] = Counter()  # Of the pods that are not resident.
        self.clock = 0  # Counts changes.
        self.changed = np.zeros(0, np.int64)  # The clock at each position's last change.
        self._reshaped = np.zeros(0, np.int64)  # And at the last change of the Node itself.
        self.reshaped_last = 0
        self.resized_last = 0  # This also moves with resident pods, which take from the capacity.
        self.nominated_last = 0  # And this when any nomination changes.
        self._holders = defaultdict[Hashable, dict[int, int]](dict)
        self._columns: OrderedDict[Hashable, Column] = OrderedDict()
        self._grow()

    def put(self, name: str, entry: NodeEntry | None) -> None:
        """Replace all that is known about a node."""
        self._put(name, entry)
        self.gangs.tidy()
        self.teams.node_changed(name, self.nodes.get(name, entry))

    def book(self, name: str, uid: str, booking: Booking) -> None:
        """Like `put` with one more booking, and much faster."""
        info = self.nodes[name]
        if booking.resident:
            return self.put(name, info.entry(adding={uid: booking}))
        info.bookings[uid] = booking
        self._index_booking(uid, booking, info, 1)
        info.free.take(booking)
        self.free.update(info.at, info.free, booking.cards)
        self._touch(info.at, reshaped=False, resized=False)
        return self.teams.booked(info, uid)

    def put_records(self, table: str, records: Mapping[str, object | None]) -> set[str]:
        """Update a table of the catalog, where None is gone. Returns the keys that changed."""
        known = self.catalog.table(table)
        changed = {key for key, record in records.items() if known.get(key) != record}
        for key in changed:
            if records[key] is None:
                del known[key]
            else:
                known[key] = records[key]
        if changed and table == "namespaces":  # Rules about pods read their namespace's labels.
            self._columns.clear()
            spaces = self.catalog.namespaces.items()
            self.movable_namespaces = {name for name, each in spaces if says_yes(each.movable)}
            self.clock += self.teams.namespaces_changed()
        elif table == "succeeded":
            self.gangs.note_successes(changed)
        elif changed and table not in VOLUME_TABLES:
            self.gangs.terms_changed()
        return changed

    def nomination_of(self, uid: str) -> Nomination | None:
        node = self.nominees.get(uid)
        return self.nodes[node].nominations[uid] if node else None

    def holders(self, mark: Hashable) -> Mapping[int, int]:
        return self._holders.get(mark, {})

    def column(self, rule: Rule[Argument], argument: Argument, *, of_pods: bool = False) -> Column:
        column = self._columns.pop((rule, argument), None)
        if not column or len(column.codes) > 2 * len(self.vacant):  # Most codes are of old nodes.
            column = Column(np.zeros(len(self.vacant), np.int32))
        self._columns[rule, argument] = column
        if len(self._columns) > _COLUMNS:
            self._columns.popitem(last=False)
        if column.as_of < (self.clock if of_pods else self.reshaped_last):
            changed = self.changed if of_pods else self._reshaped
            for at in np.flatnonzero(changed > column.as_of).tolist():
                info = self.by_position.get(at)
                column.put(at, rule(argument, info) if info else None)
            column.as_of = self.clock
        return column

    def _put(self, name: str, entry: NodeEntry | None) -> None:
        old = self.nodes.get(name)
        at = old.at if old else int(self.vacant.argmax())
        if entry and entry.node and (entry.node.idle or (old and old.node.idle)):
            bookings = {uid: ranked(b, uid in entry.node.idle) for uid, b in entry.bookings.items()}
            entry = NodeEntry(entry.node, bookings, entry.nominations)
        new = NodeInfo.of(name, at, entry, old) if entry and entry.node else None
        if not (old or new):
            return
        reshaped = not (old and new and old.node is new.node)
        resized = not (old and new and old.capacity is new.capacity)
        self._touch(at, reshaped, resized)
        for info, other, change in ((old, new, -1), (new, old, 1)):
            if info:
                self._index(info, other, change)
        if not new:
            del self.nodes[name], self.by_position[at]
            self.vacant[at] = True
            self.free.clear(at)
            self.capacity.clear(at)
            return
        self.nodes[name] = self.by_position[at] = new
        if reshaped:
            self.vacant[at] = False
            self.free.put(at, new.node, new.free)
            self.capacity.put(at, new.node, new.capacity)
        elif old and old.free is not new.free:
            self.free.update(at, new.free, new.free.cards)
            if resized:
                self.capacity.update(at, new.capacity, new.capacity.cards)
        if len(self.nodes) == len(self.vacant):  # An overlay needs a spare position.
            self._grow()

    def _touch(self, at: int, reshaped: bool, resized: bool) -> None:
        self.clock += 1
        self.changed[at] = self.clock
        if reshaped:
            self._reshaped[at] = self.reshaped_last = self.clock
        if resized:
            self.resized_last = self.clock

    def _grow(self) -> None:
        nodes = len(self.vacant) + max(16, len(self.vacant) // 8)
        self.vacant = grown(self.vacant, (nodes,), fill=True)
        self.changed = grown(self.changed, (nodes,))
        self._reshaped = grown(self._reshaped, (nodes,))
        self.free.resize(0, nodes)
        self.capacity.resize(0, nodes)
        self._columns.clear()

    def _index(self, info: NodeInfo, other: NodeInfo | None, change: int) -> None:
        """Add or remove what the node has, except what it also has in its `other` state."""
        for uid, booking in info.bookings.items():
            if not other or other.bookings.get(uid) != booking:
                self._index_booking(uid, booking, info, change)
        if info.nominations != (other.nominations if other else {}):
            self._index_nominations(info, change)
        if not other or other.node is not info.node:
            cards = tuple(sorted((card.model, card.memory_mib) for card in info.node.cards))
            cpu, memory = (info.node.allocatable.get(name, 0) for name in ("cpu", "memory"))
            tally(self.card_sets, cards, change)
            tally(self.shapes, (len(cards), cpu, memory), change)

    def _index_nominations(self, info: NodeInfo, change: int) -> None:
        self.nominated_last = self.clock
        for uid, nomination in info.nominations.items():
            for term in nomination.booking.anti_affinity:
                tally(self.anti_affinity, term, change)
            is_move = nomination.state is State.MOVING
            index = self.moves if is_move else self.nominees
            if (is_move or nomination.is_queued) and change > 0:
                index[uid] = info.name
            elif index.get(uid) == info.name:
                del index[uid]
        self.with_nominations.discard(info.name)
        if info.nominations and change > 0:
            self.with_nominations.add(info.name)

    def _index_booking(self, uid: str, booking: Booking, info: NodeInfo, change: int) -> None:
        if not booking.resident:
            tally(self.priorities, booking.priority, change)
        for term in booking.anti_affinity:
            tally(self.anti_affinity, term, change)
        for mark in marks(booking):
            self._hold(mark, info.at, change)
        if booking.gang:
            self._count_member(booking.gang.key, Placed(uid, info.name, booking), change)

    def _hold(self, mark: Hashable, at: int, change: int) -> None:
        tally(self._holders[mark], at, change)
        if not self._holders[mark]:
            del self._holders[mark]

    def _count_member(self, key: str, member: Placed, change: int) -> None:
        self.gangs.count(key, member, change)
        # Who belongs to the gang's unit may change although no holding does.
        self.teams.queue_changed(member.booking.namespace)


def tally(counts: dict[_Key, int], key: _Key, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]
