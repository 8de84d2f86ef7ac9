"""Preemption on 1,000 full nodes that 50 teams share.

`plan` times the planner alone. `cluster` runs on a real API server, where victims stop at once,
and compares whole-card preemption with kube-scheduler's on the same pods.
"""

import argparse
import asyncio
import json
import random
import statistics
import time

import uvloop

from benchmarks.rig import create, empty_world
from benchmarks.speed import BESIDE_THE_ALLOCATOR, run_kube_scheduler, running, until_idle
from gpuslice_core.kube import listing
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.entries import NodeEntry, Waiting
from gpuslice_core.model.pod import read_pod
from gpuslice_core.scheduling.cycle import Planner
from tests.support.builders import holder, node, pod, team
from tests.support.desk import Desk, pod_object
from tests.support.world import eventually

CARDS, GIB = 8, 24
HIGH = 1000
_SHARES = ((24,), (12, 12), (16, 4, 4), (8, 8, 6, 2))
_WISHES = ({"memory": "4Gi"}, {"memory": "10Gi"}, {"gpu": 1}, {"gpu": 2}, {"gpu": 8})


def spread_of(values, digits=1):
    figures = {"median": statistics.median(values), "worst": max(values)}
    return {name: round(value, digits) for name, value in figures.items()}


def teams(options):
    """All are guaranteed the same. The first ten run nothing, so the others borrow a fifth."""
    each = options.nodes * CARDS * GIB // options.teams
    return [team(f"team-{i}", guarantee=f"{each}Gi") for i in range(options.teams)]


def measure_planning(options):
    chance, idle = random.Random(42), options.teams // 5
    empty = Desk(*(node(f"n{i}", [GIB] * CARDS) for i in range(options.nodes)), *teams(options))
    planner = Planner("pack", time.perf_counter)
    planner.set_records("namespaces", empty.planner.snapshot.catalog.namespaces)
    for name, info in empty.planner.snapshot.nodes.items():
        entry, started = NodeEntry(info.node), chance.randrange(100_000)
        for card in range(CARDS):
            for slot, gib in enumerate(chance.choice(_SHARES)):
                namespace = f"team-{chance.randrange(idle, options.teams)}"
                own = {"namespace": namespace, "priority": chance.choice([0, 0, 10]), "cpu": 1}
                tenant = holder(f"{name}-{card}-{slot}", name, card, gib, **own)
                found = pod_object(tenant, started + chance.randrange(1000))
                entry.bookings[found.metadata.uid] = read_booking(found)
        planner.set_node(name, entry)
    report = {"pods": sum(len(info.bookings) for info in planner.snapshot.nodes.values())}
    times, now, report["preemptions"] = [], 200_000, 0
    for number in range(options.preemptors):
        wish, now = _WISHES[number % len(_WISHES)], now + 0.1
        wanting = pod(f"w{number}", namespace=f"team-{number % idle}", cpu=1, **wish)
        started = time.perf_counter()
        planner.set_pod(f"w{number}", Waiting(read_pod(pod_object(wanting, now)), number), now)
        plans = planner.decide(now).plans
        times.append((time.perf_counter() - started) * 1000)
        for order in (plan.order for plan in plans if plan.order):
            report["preemptions"] += 1
            gone = {victim.pod.uid for victim in order.victims}
            (name,) = {victim.node for victim in order.victims}
            planner.set_node(name, planner.snapshot.nodes[name].entry(without=gone))
        while planner.has_work(now):
            planner.decide(now)
        planner.set_pod(f"w{number}", None, now)  # If no node has enough borrowers.
    first, *later = times
    return report | {
        "searches": len(times),
        "ms for the first": round(first, 1),
        "ms for each later one": spread_of(later),
    }


class Kubelets:
    """A sink that ends each victim as soon as it is told to stop, and notes the times."""

    def __init__(self, world):
        self.bound, self.ended, self.victims = {}, [], {}  # Victims have their cards.
        self._world, self._ending = world, set()

    def key(self, item):
        return item.metadata.name

    def take_victims(self):
        victims, self.victims = self.victims, {}
        return victims

    async def keep_only(self, listed):
        pass

    async def apply(self, changes, listed=False):
        for item, gone in changes:
            if gone:
                self.ended.append(time.monotonic())
            elif item.terminating and item.spec.priority < HIGH and item.ref not in self.victims:
                self.victims[item.ref] = len(read_booking(item).cards)
                self._ending.add(asyncio.create_task(self._world.delete(str(item.ref))))
            elif item.spec.node_name:
                self.bound.setdefault(item.metadata.name, time.monotonic())


def whole_card_tenants(options, priorities):
    """Pods of 1, 2, 4 and 8 cards, which kube-scheduler counts by the slot."""
    chance = random.Random(42)
    for number in range(options.nodes):
        free = list(range(CARDS))
        while free:
            count = min(len(free), chance.choice([1, 1, 1, 1, 2, 2, 4, 8]))
            cards, free = free[:count], free[count:]
            whole = {"memoryMiB": GIB * 1024, "compute": 100}
            shares = {"main": [{"uuid": f"n{number}-{card}", **whole} for card in cards]}
            yield pod(
                f"n{number}-{cards[0]}",
                namespace=f"team-{chance.randrange(options.teams)}",
                gpu=count,
                nodeName=f"n{number}",
                priorityClassName=chance.choice(priorities),
                annotations={"gpuslice.io/assignment": json.dumps({"v": 1, "containers": shares})},
            )


async def measure_cluster(who, options):
    async with empty_world(options.apart) as world:
        slots = {"allocatable": {"gpuslice.io/gpu": str(CARDS)}}
        await create(world, (node(f"n{i}", [GIB] * CARDS, **slots) for i in range(options.nodes)))
        # kube-scheduler knows no guarantees, so here the budgets forbid nothing.
        await create(world, (team(f"team-{i}", limit="1Pi") for i in range(options.teams)))
        last = f"/api/v1/namespaces/team-{options.teams - 1}/serviceaccounts/default"
        await eventually(lambda: world.find(last), timeout=120)
        *low, high = [await world.priority_class(value) for value in (1, 2, HIGH)]
        tenants = {each["metadata"]["name"]: each for each in whole_card_tenants(options, low)}
        await create(
            world, sorted(tenants.values(), key=lambda each: each["metadata"]["namespace"])
        )
        if who == "gpuslice":
            await world.cluster.start_services(BESIDE_THE_ALLOCATOR | {"allocator": ()})
        else:
            run_kube_scheduler(world)
        kubelets = Kubelets(world)
        reflector = listing.Reflector(world.api, listing.PODS, kubelets)
        await reflector.relist()

        async def preempt(*names):
            started = time.monotonic()
            cards = (1, 2, 4, 8)
            await world.add_at_once(
                pod(f"w{n}", gpu=cards[n % 4], namespace="team-0", priorityClassName=high)
                for n in names
            )
            await eventually(lambda: all(f"w{n}" in kubelets.bound for n in names), timeout=600)
            bound = max(kubelets.bound[f"w{n}"] for n in names)
            return bound - started, bound - kubelets.ended[-1]

        async def preempt_and_undo(number):
            times, victims = await preempt(number), kubelets.take_victims()
            await world.delete(f"team-0/w{number}")
            await world.add_at_once(tenants[victim.name] for victim in victims)
            await until_idle(world.process("kube-apiserver").pid)
            return *times, victims

        async with running(reflector.follow()):
            await preempt_and_undo(-1)  # The scheduler has loaded the cluster.
            undone = [await preempt_and_undo(number) for number in range(40)]
            total, after_last, victims = zip(*undone, strict=True)
            for number in range(40, 80):
                await preempt(number)
            in_a_row = kubelets.take_victims()
            burst, _ = await preempt(*range(80, 180))
        return {
            "40 pods, each on the same full cluster": {
                "ms from creation to Binding": spread_of([each * 1000 for each in total]),
                "ms from the last victim's end": spread_of([each * 1000 for each in after_last]),
                **_count(*victims),
            },
            "40 in a row, where later ones find what earlier ones left over": _count(in_a_row),
            "100 at once": {"seconds": round(burst, 2), **_count(kubelets.take_victims())},
        }


def _count(*victims):
    cards = [count for each in victims for count in each.values()]
    return {"victims": len(cards), "their cards": sum(cards)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["plan", "cluster"])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--teams", type=int, default=50)
    parser.add_argument("--preemptors", type=int, default=300, help="for `plan`")
    parser.add_argument("--apart", action="store_true", help="the control plane has its own cores")
    options = parser.parse_args()
    if options.part == "plan":
        print(json.dumps(measure_planning(options), indent=2))
    for who in ("gpuslice", "kube-scheduler") if options.part == "cluster" else ():
        print(json.dumps({who: uvloop.run(measure_cluster(who, options))}, indent=2), flush=True)
