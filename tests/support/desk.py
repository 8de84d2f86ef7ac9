"""A planner, fed from manifests, with no ledger behind it."""

from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.catalog import SOURCES, key_of
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.eviction import Mode, Refusal
from gpuslice_core.model.gang import Succeeded
from gpuslice_core.model.node import read_node
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.objects import NodeObject, PodObject, PodRef
from gpuslice_core.model.pod import read_pod
from gpuslice_core.scheduling.cycle import Planner

TABLES = {
    "Namespace": "namespaces",
    "PersistentVolumeClaim": "claims",
    "PersistentVolume": "volumes",
    "CSINode": "csinodes",
}


def pod_object(manifest, now=0):
    created = datetime.fromtimestamp(now, UTC)
    metadata = {"uid": manifest["metadata"]["name"], "creationTimestamp": created}
    return msgspec.convert(manifest | {"metadata": metadata | manifest["metadata"]}, PodObject)


class Desk:
    """A pod's UID is its name."""

    def __init__(self, *manifests, policy="binpack", preemption="on", **settings):
        self._new_planner = partial(Planner, policy, preemption=Mode(preemption), **settings)
        self.planner = self._new_planner()
        self.plans = []
        self.now = 0
        self.placed = {}
        self.reasons = {}
        self._arrivals = 0
        self.add(*manifests)

    def add(self, *manifests):
        for manifest in manifests:
            name = manifest["metadata"]["name"]
            if manifest["kind"] == "Node":
                node = read_node(msgspec.convert(manifest, NodeObject))
                self.planner.set_node(name, NodeEntry(node))
            elif table := TABLES.get(manifest["kind"]):
                found = msgspec.convert(manifest, SOURCES[table].kind)
                self.planner.set_records(table, {key_of(found): SOURCES[table].read(found)})
            elif on := manifest["spec"].get("nodeName"):
                booking = read_booking(pod_object(manifest, self.now))
                self._change(on, bookings=self.node_info(on).bookings | {name: booking})
            else:
                self._arrivals += 1
                pod = read_pod(pod_object(manifest, self.now))
                self.planner.set_pod(name, Waiting(pod, self._arrivals), self.now)
        return self.decide()

    def replace_node(self, manifest):
        entry = self.node_info(manifest["metadata"]["name"]).entry()
        entry.node = read_node(msgspec.convert(manifest, NodeObject))
        self.planner.set_node(manifest["metadata"]["name"], entry)
        return self.decide()

    def remove(self, name):
        info = self._info_of(name)
        self._change(info.name, bookings={k: v for k, v in info.bookings.items() if k != name})
        self.placed.pop(name, None)
        return self.decide()

    @property
    def victims(self):
        """All that it has ordered to be evicted, in order."""
        orders = (plan.order for plan in self.plans if plan.order and not plan.order.dry_run)
        return [victim.pod.uid for order in orders for victim in order.victims]

    def terminate(self, name):
        info = self._info_of(name)
        stopping = replace(info.bookings[name], terminating=True)
        self._change(info.name, bookings=info.bookings | {name: stopping})
        return self.decide()

    def evict(self, plans=None):
        """As the binder does, for every victim that is still there."""
        for order in (plan.order for plan in plans or list(self.plans) if plan.order):
            for uid, on in ((victim.pod.uid, victim.node) for victim in order.victims):
                if booking := (bookings := self.node_info(on).bookings).get(uid):
                    marked = replace(booking, terminating=True, preempted_for=order.preemptor.uid)
                    self._change(on, bookings=bookings | {uid: marked})
        return self.decide()

    def vacate(self, name):
        """`remove`, with the nomination that the watcher writes for a pod of a workload."""
        info = self._info_of(name)
        self.nominate(info.name, name, Nomination(State.VACATED, info.bookings[name]))
        return self.remove(name)

    def succeed(self, name):
        booking = self._info_of(name).bookings[name]
        self.planner.set_records("succeeded", {name: Succeeded(booking.gang.key, booking.owner)})
        return self.remove(name)

    def release(self, name):
        """As after a Binding that was refused: the pod waits again, after a back-off."""
        waiting, info = self.placed.pop(name).waiting, self._info_of(name)
        self.planner.set_node(info.name, info.entry(without=[name]))
        again = Waiting(waiting.pod, waiting.arrival, not_before=self.now + 10)
        self.planner.set_pod(name, again, self.now)
        return self.decide()

    def lose_redis(self):
        old, self.planner = self.planner, self._new_planner()
        for table in ("namespaces", "succeeded"):
            self.planner.set_records(table, old.snapshot.catalog.table(table))
        for name, info in old.snapshot.nodes.items():
            self.planner.set_node(name, NodeEntry(info.node, dict(info.bookings)))
        for each in old.queue:
            shown = old.snapshot.nominees.get(each.uid, "")
            self.planner.set_pod(each.uid, Waiting(each.pod, each.arrival, restore=shown), self.now)
        return self.decide()

    def refuse(self, preemptor, victim, midway=False):
        waiting = self.planner.queue.get(preemptor)
        reason = "The disruption budget web needs 2 healthy pods."
        on = self._info_of(victim).name
        waiting.refusal = Refusal(PodRef("default", victim, victim), on, reason, True, midway)
        self.planner.set_pod(preemptor, waiting, self.now)
        return self.decide()

    def nominate(self, name, uid, nomination):
        self._change(name, nominations=self.node_info(name).nominations | {uid: nomination})

    def decide(self, after=0):
        self.now += after
        while True:
            batch = self.planner.decide(self.now)
            self.plans += batch.plans
            self.reasons |= {waiting.uid: waiting.reason for waiting in batch.told}
            self.placed |= {each.uid: each for plan in batch.plans for each in plan.placements}
            if not self.planner.has_work(self.now):
                return self

    def node_info(self, name):
        return self.planner.snapshot.nodes[name]

    def node_of(self, name):
        return self.placed[name].node if name in self.placed else None

    def shares(self, name, container="main"):
        shares = self.placed[name].booking.assignment[container]
        return [(share.uuid, share.memory_mib, share.compute) for share in shares]

    def cards(self, name, container="main"):
        return [uuid for uuid, _, _ in self.shares(name, container)]

    def _info_of(self, name):
        (info,) = [info for info in self.planner.snapshot.nodes.values() if name in info.bookings]
        return info

    def _change(self, name, **changes):
        info = self.node_info(name)
        fields = {"bookings": dict(info.bookings), "nominations": info.nominations} | changes
        self.planner.set_node(name, NodeEntry(info.node, **fields))
