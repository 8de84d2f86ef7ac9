"""A stateful property test: the invariant holds in any order of events and faults."""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import combinations
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
import pytest
import redis.asyncio

from gpuslice.allocator import service as allocator
from gpuslice.allocator.extender import Extender, NotBound
from gpuslice.binder.bind import Binder
from gpuslice.binder.evict import Evictor
from gpuslice.binder.report import Reporter
from gpuslice.binder.wake import wake
from gpuslice.local import commands
from gpuslice.local.ports import free_port
from gpuslice.local.process import Process
from gpuslice.watcher import mirror
from gpuslice.watcher.rebuild import clear_the_ground
from gpuslice_core.audit import audit
from gpuslice_core.bus.store import RedisSettings, Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, pods
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.ledger import orders, queries, reservations
from gpuslice_core.ledger.lease import Grant, Lease, WatcherLease
from gpuslice_core.model.pod import read_pod
from gpuslice_core.revocation import revoke
from gpuslice_core.runtime.health import Pulse
from tests.support import checker, neighbours
from tests.support.builders import anti_affinity, node, pod
from tests.support.interleaver import (
    Clock,
    GatedApi,
    GatedStore,
    Gates,
    Objects,
    bound,
    patch_status,
)
from tests.support.world import condition, eventually, execute

SEEDS = range(4)
STEPS = 4000
SECONDS_PER_STEP = 0.02
NODES = {"n1": [16], "n2": [16, 8]}
# The first two allow no other of the three on their node. Across nodes, a removal would excuse all.
SHY = {"p0": anti_affinity({"shy": "yes"}), "p1": anti_affinity({"shy": "yes"}), "p2": {}}
LEASES = ("lease", "leader")
KINDS = {"nodes": listing.NODES, "pods": listing.PODS}
ACTORS = [*["watcher", "allocator", "binder", "evictor", "kube_scheduler"] * 2, "reporter", "gc"]
# How often each gets its turn. With equal shares, most steps would be idle polls.
SHARES = dict.fromkeys(ACTORS, 3) | {"watcher": 6, "allocator": 6}
TRUSTED_NODES = """
local process, epoch = unpack(redis.call('HMGET', 'gpuslice:meta', 'process', 'epoch'))
local term = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
if not (epoch and string.find(process, term)) then return nil end
local function all(key) return redis.call('HGETALL', 'gpuslice:' .. key) end
local unbound = redis.call('SMEMBERS', 'gpuslice:unbound')
return {unbound, all('nominations'), all('node:n1'), all('node:n2')}"""
# What the runs must have come to between them, or they proved less than they seem to.
EXERCISED = {
    "rebuild",
    "revocation",
    "leader change",
    "commit of a deposed leader",
    "refused plan",
    "bound in the gpuslice lane",
    "bound in the gpuslice-kube lane",
    "bind call to the leader",
    "bind call to a standby",
    "rivals on both nodes",
    "preemption",
    "eviction",
    "preempting nomination",
    "soft nomination",
    "draining nomination",
    "firm nomination",
    "vacated nomination",
}


class Ledger(NamedTuple):
    bookings: dict  # (node, record), by UID.
    nominations: list  # (node, UID, record)
    index: dict
    unbound: set
    nodes: set  # Those whose Node it has.


def manifest(name):
    return node(name, NODES[name], cpu="4", memory="8Gi")


@pytest.fixture(scope="module")
async def url(programs, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("redis"), free_port()
    flags = [*commands.redis(folder, port), "--enable-debug-command", "local"]
    process = Process("redis", [programs / "redis-server", *flags], folder / "log")

    async def answers():
        return not (await execute(programs / "redis-cli", "-p", port, "ping", check=False))[0]

    await eventually(answers)
    yield f"redis://127.0.0.1:{port}"
    process.kill()


class Run:
    def __init__(self, url, seed):
        self.url, self.random = url, random.Random(seed)
        self.redis = redis.asyncio.Redis.from_url(url)
        self.gates, self.objects, self.clock = Gates(), Objects(), Clock(self.random)
        self.tasks, self.paused, self.snapshot = {}, set(), {}
        self.leases, self.loops, self.extenders = {}, {}, {}
        self.seen, self.calm = Counter(), False
        self.leader = self.to_interrupt = self.checked = None

    def install(self, monkeypatch):
        """Put the allocators on our clock, and look over their shoulders."""
        run = self

        class WatchedLease(Lease):
            async def run(self, script, /, **arguments):
                who = self._store.who
                if script == "commit" and run.random.random() < 0.1:
                    run.to_interrupt = who
                reply = await super().run(script, **arguments)
                if script == "acquire" and reply == Grant.TAKEN:
                    run.seen["leader change"] += run.leader not in (None, who)
                    run.leader = who
                elif script == "commit":
                    run.seen["commit of a deposed leader"] += reply is None
                    run.seen["refused plan"] += bool(reply and reply[0])
                return reply

        def extender(store):
            return self.extenders.setdefault(store.who, Extender(store))

        monkeypatch.setattr(allocator, "Lease", WatchedLease)
        monkeypatch.setattr(allocator, "Extender", extender)
        monkeypatch.setattr(allocator, "_TICK", 0)
        monkeypatch.setattr("gpuslice_core.ledger.lease.TERM", 3600)  # We expire the leases.
        monkeypatch.setattr("gpuslice_core.runtime.timing.time", self.clock)
        for module in ("service", "cache", "extender"):
            monkeypatch.setattr(f"gpuslice.allocator.{module}.time", self.clock)
        sleepless = vars(asyncio) | {"sleep": lambda _: asyncio.sleep(0)}
        monkeypatch.setattr("gpuslice.allocator.extender.asyncio", SimpleNamespace(**sleepless))

    # The actors. Each starts afresh after an outage, as the service runner has it.

    async def act(self, who):
        store, api = GatedStore(self.url, self.gates, who), GatedApi(self.objects, self.gates, who)
        self.leases[who] = WatcherLease(store)
        try:
            while True:
                try:
                    await getattr(self, ACTORS[who])(store, api, who)
                except* Outage:
                    pass
        finally:
            await store.close()

    async def watcher(self, store, api, who):
        lease = self.leases[who] = self.leases[who].next()
        if not await lease.acquire():
            return
        pulse = Pulse("test")
        sinks = {"nodes": mirror.nodes(lease, pulse), "pods": mirror.pods(lease, pulse)}
        if not (sealed := await lease.renew()):
            await clear_the_ground(lease, api, pulse)
        at = {}
        for kind, sink in sinks.items():
            reflector = listing.Reflector(api, KINDS[kind], sink)
            await reflector.relist()
            at[kind] = int(reflector._version)
        if not sealed:
            await lease.seal()
            self.seen["rebuild"] += 1
        while await lease.renew():
            kind, end = self.random.choice(["nodes", "pods", "pods"]), len(self.objects.log)
            repeats = 0 if self.calm else self.random.choice([0, 0, 0, 3])
            news = [
                (msgspec.json.decode(text, type=KINDS[kind].type), gone)
                for of, text, gone in self.objects.log[max(0, at[kind] - repeats) : end]
                if of == kind
            ]
            await sinks[kind].apply(news)
            at[kind] = end

    async def allocator(self, store, api, who):
        if who not in self.loops:
            settings = allocator.Settings("binpack")
            self.loops[who] = allocator.tasks(store, settings, None, 1024)["allocate"]
        await self.loops[who](Pulse("test"))

    async def kube_scheduler(self, store, api, who):
        """One try for one pod. As through a Service, each call goes to either allocator."""
        waiting = [
            each
            async for each in listing.each(api, listing.PODS, fieldSelector="spec.nodeName=")
            if each.spec.scheduler_name == "gpuslice-kube"
        ]
        if not waiting:
            return
        chosen, offered = self.random.choice(waiting), sorted(self.objects.items["nodes"])
        refused = await self.either_extender()[1].filter(read_pod(chosen), offered)
        with suppress(NotBound, ApiError):
            if fitting := [name for name in offered if name not in refused]:
                called, extender = self.either_extender()
                role = "the leader" if called == self.leader else "a standby"
                await extender.bind(chosen.metadata.uid, self.random.choice(fitting))
                assert self.was_bound(chosen.metadata.uid), "kube-scheduler would never try again"
                self.seen[f"bind call to {role}"] += 1
            else:
                nominated = await self.preempt(read_pod(chosen))
                version = chosen.metadata.resource_version
                await pods.mark_unschedulable(
                    api, chosen.ref, version, "No.", nominated, again=True
                )

    def either_extender(self):
        return self.random.choice(sorted(self.extenders.items()))

    def was_bound(self, uid):
        history = (json.loads(text) for _, text, _ in self.objects.log if uid in text)
        return any(each["metadata"]["uid"] == uid and bound(each) for each in history)

    async def preempt(self, preemptor):
        victims = {}
        for each in self.objects.items["pods"].values():
            if bound(each) and each["spec"]["priority"] < preemptor.priority and not self.calm:
                victims.setdefault(each["spec"]["nodeName"], []).append(each["metadata"]["uid"])
        if not (name := await self.either_extender()[1].preempt(preemptor, victims)):
            return ""
        self.seen["preemption"] += 1
        disrupted = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
        }
        for each in list(self.objects.items["pods"].values()):
            if each["metadata"]["uid"] in victims[name]:
                patch_status(each, {"conditions": [disrupted]})
                self.objects.put("pods", each)
                self.objects.put("pods", each, gone=True)
        return name

    async def binder(self, store, api, who):
        def note(reservation):
            self.seen[f"bound in the gpuslice{'-kube' * reservation.pod.kube_lane} lane"] += 1

        for uid in await reservations.older_than(store, 0):
            await Binder(store, api, note).bind(uid)

    async def evictor(self, store, api, who):
        for uid in sorted(await orders.unfinished(store)):
            await Evictor(store, api).handle(uid)

    async def reporter(self, store, api, who):
        (no_bindings := asyncio.Event()).set()
        for uid in sorted(await queries.untold(store)):
            await Reporter(store, api, no_bindings).report(uid)
        for uid in sorted(await queries.unwoken(store)):
            await wake(store, api, uid)

    async def gc(self, store, api, who):
        for uid in (await reservations.older_than(store, 0))[:1]:
            if not self.calm and (reservation := await reservations.get(store, uid)):
                self.seen["revocation"] += await revoke(store, api, reservation, "Stuck.")

    # What happens to them.

    async def advance(self, fates=("pass",)):
        ready = [(who, fate) for who, fate in self.gates.waiting if who not in self.paused]
        if ready:
            ready.sort(key=lambda gate: gate[0])
            ((_, fate),) = self.random.choices(ready, [SHARES[ACTORS[who]] for who, _ in ready])
            fate.set_result(self.random.choice(fates))

    async def lose(self):
        await self.advance(["lost", "late", "no reply"])

    async def arrive_late(self):
        if late := self.objects.late:
            with suppress(ApiError):
                self.objects.serve(*late.pop(self.random.randrange(len(late))))

    async def pause(self):
        self.paused = set(self.random.sample(range(len(ACTORS)), self.random.randrange(4)))

    async def change_pod(self):
        name = f"p{self.random.randrange(10)}"
        if not (old := self.objects.items["pods"].get(name)):
            self.objects.put("pods", self.new_pod(name))
        elif bound(old) and self.random.random() < 0.3:
            self.objects.put("pods", old | {"status": {"phase": "Succeeded"}})
        else:
            self.objects.put("pods", old, gone=self.random.random() < 0.3 + 0.5 * bound(old))

    def new_pod(self, name):
        choice = self.random.choice
        lane = choice(["gpuslice", "gpuslice", "gpuslice-kube"])
        owner = {"kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
        identity = {
            "uid": f"uid-{len(self.objects.log)}",
            "creationTimestamp": self.clock.timestamp(),
            "ownerReferences": choice([[], [owner]]),
        }
        return {"status": {}} | pod(
            name,
            metadata=identity,
            labels={"shy": "yes"} if name in SHY else {},
            affinity=SHY.get(name, {}),
            memory=choice(["3Gi", "5Gi", "8Gi", "12Gi", "16Gi"]),
            requests={"cpu": choice("112"), "memory": choice(["1Gi", "1Gi", "5Gi"])},
            priority=choice([0, 0, 1] if lane == "gpuslice" else [0, 1, 2]),
            schedulerName=lane,
        )

    async def remove_node(self):
        name = self.random.choice(list(NODES))
        self.objects.put("nodes", manifest(name), gone=True)

    async def add_nodes(self):
        for name in sorted(NODES.keys() - self.objects.items["nodes"].keys()):
            self.objects.put("nodes", manifest(name))

    async def expire(self, lease):
        if await self.redis.exists(lease):
            await self.redis.hset(lease, "renewed", 0)

    async def interrupt_commit(self):
        """Chance alone would seldom depose a leader, or remove a node, with a plan on its way."""
        self.paused, self.to_interrupt = {self.to_interrupt}, None
        await (self.expire("gpuslice:leader") if self.random.random() < 0.5 else self.remove_node())

    async def expire_holds(self):
        for uid in await self.redis.zrange("gpuslice:holds", 0, -1):
            await self.redis.zadd("gpuslice:holds", {uid: 0})

    async def flush(self):
        await self.redis.flushall()

    async def save(self):
        self.snapshot = {key: await self.redis.dump(key) for key in await self.redis.keys()}

    async def restore(self):
        await self.redis.flushall()
        await self.redis.execute_command("DEBUG", "CHANGE-REPL-ID")  # As a promotion does.
        for key, value in self.snapshot.items():
            await self.redis.restore(key, 0, value)

    def objects_now(self):
        return [*map(manifest, NODES)], list(self.objects.items["pods"].values())

    async def step(self, action):
        self.clock.now += SECONDS_PER_STEP
        await action()
        await self.gates.settle()
        assert not [task.result() for task in self.tasks.values() if task.done()]
        while self.objects.evicted:
            self.check_eviction(self.objects.evicted.pop())
        ledger = await self.trusted_ledger()
        if (state := (len(self.objects.log), ledger)) != self.checked:
            self.checked = state
            assert checker.overbooked(*self.objects_now()) == []
            self.check_rivals()
            if ledger:
                self.check(ledger)

    def check_rivals(self):
        running = [each for each in self.objects_now()[1] if bound(each) and checker.is_live(each)]
        for first, second in combinations(running, 2):
            if neighbours.kept_apart_by(first, second):
                assert first["spec"]["nodeName"] != second["spec"]["nodeName"]
                self.seen["rivals on both nodes"] += 1

    def check_eviction(self, victim):
        """However late it arrives, it must not strike a pod that has been reprieved."""
        assert condition(victim, "gpuslice.io/Preempted")
        assert bound(victim)
        assert victim["spec"]["priority"] < 2
        self.seen["eviction"] += 1

    async def stop_victims(self):
        for each in list(self.objects.items["pods"].values()):
            if "deletionTimestamp" in each["metadata"]:
                self.objects.put("pods", each, gone=True)

    async def trusted_ledger(self):
        if not (found := await self.redis.eval(TRUSTED_NODES, 0)):
            return None
        index, *hashes = (
            {key.decode(): text.decode() for key, text in zip(flat[::2], flat[1::2], strict=True)}
            for flat in found[1:]
        )
        ledger = Ledger({}, [], index, {uid.decode() for uid in found[0]}, set())
        for name, fields in zip(NODES, hashes, strict=True):
            for field, text in fields.items():
                what, _, uid = field.partition(":")
                if what == "pod":
                    assert uid not in ledger.bookings, "booked twice"
                    ledger.bookings[uid] = name, json.loads(text)
                elif what == "node":
                    ledger.nodes.add(name)
                elif what == "nomination":
                    ledger.nominations.append((name, uid, json.loads(text)))
        return ledger

    def check(self, ledger):
        """What keeps the invariant one step ahead: a trusted ledger covers all, within bounds."""
        nodes, current = self.objects_now()
        promised = []
        for live in filter(checker.is_live, current):
            name, booking = ledger.bookings.get(live["metadata"]["uid"], (None, {}))
            if bound(live):
                assert name == live["spec"]["nodeName"]
                assert booking["assignment"] == checker.assignment(live)
            if name:
                assignment = json.dumps({"containers": booking["assignment"]})
                metadata = {"annotations": {"gpuslice.io/assignment": assignment}}
                promised.append(
                    live | {"metadata": metadata, "spec": live["spec"] | {"nodeName": name}}
                )
        assert checker.overbooked(nodes, promised) == []

        nominees = [(uid, n) for n, uid, each in ledger.nominations if each["state"] != "vacated"]
        assert sorted(nominees) == sorted(ledger.index.items())
        assert ledger.index.keys() <= ledger.unbound - ledger.bookings.keys()
        assert {name for name, _, _ in ledger.nominations} <= ledger.nodes
        self.seen.update(f"{each['state']} nomination" for _, _, each in ledger.nominations)

    def start(self):
        self.tasks = {who: asyncio.create_task(self.act(who)) for who in range(len(ACTORS))}

    async def stop(self):
        self.gates.closed = True
        for _, fate in self.gates.waiting:
            fate.cancel()
        for task in self.tasks.values():
            task.cancel()
        await asyncio.wait(self.tasks.values())
        await self.gates.settle()

    async def until(self, check):
        for _ in range(60):
            await self.step(self.stop_victims)
            for _ in range(50):
                await self.step(self.advance)
            with suppress(Outage, AssertionError):
                return await check()
        return await check()


async def test_no_order_of_events_overbooks_leaks_or_strands(url, monkeypatch):
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)  # Shown if it fails.
        seen += await play(Run(url, seed), monkeypatch)
    assert EXERCISED - seen.keys() == set()


async def play(run, monkeypatch):
    run.install(monkeypatch)
    await run.flush()
    await run.add_nodes()
    expire_watcher, expire_leader = (partial(run.expire, f"gpuslice:{k}") for k in LEASES)
    weights = {
        run.advance: 1200,
        run.change_pod: 45,
        run.pause: 30,
        run.lose: 12,
        run.arrive_late: 8,
        run.stop_victims: 5,
        expire_watcher: 4,
        expire_leader: 5,
        run.expire_holds: 3,
        run.remove_node: 1,
        run.add_nodes: 10,
        run.save: 2,
        run.restore: 1,
        run.flush: 1,
    }

    class Direct:
        async def send(self, method, path, query, timeout):
            return msgspec.json.encode(run.objects.serve(method, path, None, query))

    async def a_true_ledger_and_no_pod_that_fits():
        assert (await audit(store, Direct(), 0)).drift == []
        ledger = await run.trusted_ledger()
        assert ledger
        assert checker.waiting_but_fitting(*run.objects_now(), ledger.nominations) == []
        leaks = checker.leaked_nominations(*run.objects_now(), ledger.nominations, ledger.index)
        assert leaks == []
        assert await orders.unfinished(store) == set()
        assert checker.marked(run.objects_now()[1]) == []

    async def nothing_left():
        lasting = tuple(f"gpuslice:{key}".encode() for key in ("meta", "stream:", *LEASES))
        assert [key for key in await run.redis.keys() if not key.startswith(lasting)] == []

    store = Store(RedisSettings(run.url))
    run.start()
    try:
        for action in run.random.choices(list(weights), list(weights.values()), k=STEPS):
            await run.step(action if run.to_interrupt is None else run.interrupt_commit)
        run.calm, run.paused = True, set()
        await expire_watcher()
        await expire_leader()
        await run.add_nodes()
        await run.until(a_true_ledger_and_no_pod_that_fits)
        for kind, items in run.objects.items.items():
            for item in list(items.values()):
                run.objects.put(kind, item, gone=True)
        await run.until(nothing_left)
    finally:
        await run.stop()
        await store.close()
        await run.redis.aclose()
    return run.seen
