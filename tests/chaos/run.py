"""A chaos run: `make chaos`, or `python -m tests.chaos.run [FAULTS [PODS [SEED]]]`.

The seed fixes the kinds of fault and their order. Timing is the machine's, so no two runs agree.
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from itertools import count, filterfalse
from pathlib import Path

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from gpuslice.local.ports import free_port
from gpuslice_core.kube.api import Api
from tests.chaos.agents import Agents
from tests.chaos.churn import Churn
from tests.chaos.faults import REPLICAS, Faults
from tests.chaos.judge import Judge
from tests.chaos.teams import GUARANTEES, LIMITS, Referee, may_be_held_by_its_limit
from tests.support import checker
from tests.support.proxies import TcpProxy
from tests.support.sentinels import Sentinels
from tests.support.world import World, eventually

NODES = 30
FAULTS_BETWEEN_CHECKS = 50
_LEDGER = """local all = {bookings = {}, nominations = {}, index = {}}
for _, key in ipairs(redis.call('KEYS', 'gpuslice:node:*')) do
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local what, uid = field:match('(.-):(.*)')
    if what == 'pod' then
      table.insert(all.bookings, key:sub(15) .. ' ' .. uid)
    elseif what == 'nomination' then
      local record = cjson.decode(redis.call('HGET', key, field))
      table.insert(all.nominations, {key:sub(15), uid, record})
    end
  end
end
for _, uid in ipairs(redis.call('HKEYS', 'gpuslice:nominations')) do
  all.index[uid] = redis.call('HGET', 'gpuslice:nominations', uid)
end
return cjson.encode(all)"""


class Chaos:
    def __init__(self, world, judge, faults, seed):
        self.world, self.judge, self.faults = world, judge, faults
        self.order = random.Random(seed)
        self.churn = Churn(world, judge, random.Random(seed))
        self.agents = Agents(world, judge, random.Random(seed))
        self.settling = []
        self.kept = Counter()  # The nominations that stood at each check, by state.

    async def storm(self, faults, pods):
        """Every kind of fault at least once, spread evenly over the pods."""
        kinds = self.faults.kinds()
        plan = [*kinds, *self.order.choices(list(kinds), list(kinds.values()), k=faults)][:faults]
        self.order.shuffle(plan)
        for start in range(0, faults, FAULTS_BETWEEN_CHECKS):
            await self.churn.fill()
            running = set()
            for number, kind in enumerate(plan[start : start + FAULTS_BETWEEN_CHECKS]):
                running.add(asyncio.create_task(self.faults.inflict(kind)))
                node = asyncio.create_task(self.churn.disturb_a_node()) if number % 3 == 0 else None
                if number % 10 == 0:
                    self.agents.send_some_away()
                if number % 3 == 1:
                    await self.churn.intrude_on_a_gang()
                elif number % 6 == 2:
                    await self.churn.break_a_gang()
                goal = self.churn.created + pods / faults
                while self.churn.created < goal or len(running) > 3:
                    await asyncio.gather(self.churn.tick(4), asyncio.sleep(0.1))
                    running = {task for task in running if not task.done() or task.result()}
                await (node or asyncio.sleep(0))
            await asyncio.gather(*running)
            self.agents.bring_all_back()
            await self.evict_in_every_way()
            await self.churn.end_intrusions()
            await self.check_in_the_calm()

    async def evict_in_every_way(self):
        """In a short run, the faults may have left the services no time for that."""
        referee, churn = self.judge.referee, self.churn
        async with asyncio.timeout(120):
            for step in count():
                wanted = [churn.break_a_gang] * (not referee.disbanded)
                if not any(name in churn.jobs for name in referee.evicted):
                    wanted.append(churn.intrude_on_a_gang)
                if not wanted and len(referee.evicted) > referee.reclaimed > 0:
                    return
                for disturb in wanted * (step % 5 == 0):
                    await disturb()
                await asyncio.gather(churn.tick(4), asyncio.sleep(0.2))

    async def check_in_the_calm(self):
        started = time.monotonic()
        await eventually(self._all_is_well, timeout=120)
        self.settling.append(time.monotonic() - started)
        for name in REPLICAS:
            process = self.world.process(name)
            assert process.exit_status is None, process.complaint("crashed")
        print(self.churn.created, "pods,", self.faults.done.total(), "faults", file=sys.stderr)

    async def _all_is_well(self):
        nodes, pods = await self.world.nodes(), await self.world.pods()
        assert {pod["spec"].get("nodeName") for pod in pods} <= {None, *self.judge.nodes}, "ghosts"
        ledger = json.loads(await self.faults.ask_redis("EVAL", _LEDGER, 0))
        assert set(ledger["bookings"]) == {
            f"{pod['spec']['nodeName']} {pod['metadata']['uid']}"
            for pod in pods
            if "nodeName" in pod["spec"] and checker.is_live(pod)
        }, "leaked or missing bookings"
        nominations = list(ledger["nominations"])  # Lua's empty list arrives as an object.
        # This also waits for vacated ones to be lifted: their pods are gone.
        assert checker.leaked_nominations(nodes, pods, nominations, ledger["index"]) == []
        assert await self.faults.ask_redis("EXISTS", "gpuslice:orders", "gpuslice:marked") == 0
        assert not (marked := checker.marked(pods)), f"left marked: {marked}"
        assert self.judge.of_gangs.half_bound() == []
        fitting = left_waiting(nodes, pods, nominations, self.judge.of_rules.claims)
        assert not fitting, f"left waiting, although they fit: {fitting}"
        self.kept.update(record["state"] for _, _, record in nominations)
        return True

    async def clear(self):
        self.judge.ours_to_end.update(self.judge.pods)
        for team in GUARANTEES:
            path = f"/api/v1/namespaces/{team}/pods"
            await self.world.call("DELETE", path, {"gracePeriodSeconds": 0})
        await self.world.call("DELETE", "/api/v1/nodes")

        async def nothing_left():
            lasting = tuple(
                f"gpuslice:{key}" for key in ("meta", "lease", "leader", "catalog:", "stream:")
            )
            keys = await self.faults.ask_redis("KEYS", "*")
            assert [key for key in keys if not key.startswith(lasting)] == []
            return True

        await eventually(nothing_left, timeout=60)

    def report(self):
        logged, judge, referee = self.world.logged, self.judge, self.judge.referee
        violations = judge.faults + referee.faults + judge.wrongly_ended()
        return {
            "violations": violations + judge.of_gangs.violations() + judge.of_rules.violations(),
            "unexpected errors": [e for n in REPLICAS for e in logged(n, "handler failed")][:3],
            "faults": dict(self.faults.done, total=self.faults.done.total()),
            "pods created": self.churn.created,
            "pods bound": len(self.judge.bound_at),
            "pods nominated": len(self.judge.nominated),
            "pods evicted": len(referee.evicted),
            "of those, for a guarantee alone": referee.reclaimed,
            "pods moved": len(referee.moved),
            "pods evicted as idle": len(referee.idle),
            "evictions that no agent confirmed": sum(
                "not confirm" in line["cause"]
                for n in REPLICAS
                for line in logged(n, "eviction refused")
            ),
            "gangs": judge.of_gangs.tally(),
            "bindings": judge.of_rules.tally(),
            "evictions refused": sum(len(logged(n, "eviction refused")) for n in REPLICAS),
            "nominations at checks": self.kept,
            "bindings that nearly filled a node's": self.judge.tight,
            "takeovers from a leader that was": self.faults.takeovers,
            "moments judged": self.judge.moments,
            "nodes lost": self.churn.lost_nodes,
            "pods force-deleted": len(self.judge.forced),
            "reservations revoked": sum(len(logged(n, "revoked reservation")) for n in REPLICAS),
            "rebuilds": sum(len(logged(name, "ledger rebuilt")) for name in REPLICAS),
            "median fullness": round(statistics.median(self.churn.fullness), 2),
            "seconds to settle": [round(seconds, 1) for seconds in self.settling],
        }


def left_waiting(nodes, pods, nominations, claims=()):
    """Those that fit, or would once pods are gone that anybody of a priority may evict."""

    def is_fair_game(pod):
        is_plain = not (pod["spec"]["priority"] or pod["metadata"].get("labels"))
        return is_plain and pod["metadata"]["namespace"] == "default" and "nodeName" in pod["spec"]

    def may_be_forgotten(pod):
        """kube-scheduler need not try it again for minutes, once other pods have kept it off."""
        is_theirs = pod["spec"]["schedulerName"] != "gpuslice"
        return is_theirs and "app" in pod["metadata"].get("labels", {})

    by_name = {pod["metadata"]["name"]: pod for pod in pods}
    found = checker.waiting_but_fitting(nodes, pods, nominations, claims)
    staying = [*filterfalse(is_fair_game, pods)]
    for name in checker.waiting_but_fitting(nodes, staying, nominations, claims):
        spec = by_name[name]["spec"]
        found += [name] * bool(spec["priority"] and spec["preemptionPolicy"] != "Never")
    singles = (by_name[name] for name in found if not checker.gang_of(by_name[name]))
    unlimited = {checker.gang_of(pod) for pod in pods if pod["metadata"]["namespace"] not in LIMITS}
    return [
        *(
            pod["metadata"]["name"]
            for pod in singles
            if not (may_be_held_by_its_limit(pod, nodes, pods) or may_be_forgotten(pod))
        ),
        *unlimited.intersection(checker.gangs_waiting_but_fitting(nodes, pods, nominations)),
    ]


async def second_api_server(cluster):
    """For the services, on the same etcd. The judge and the workload keep the first."""
    port, kubeconfig = free_port(), cluster.data / "doomed.kubeconfig"
    flags = [*cluster.processes["kube-apiserver"].command[1:], f"--secure-port={port}"]
    cluster.pki.write_kubeconfig(kubeconfig, f"https://127.0.0.1:{port}")
    cluster.run("doomed-apiserver", "kube-apiserver", flags)
    return port, Api(str(kubeconfig))


async def run(folder, programs, faults, pods, seed):
    async with LocalCluster(folder, programs, controllers="serviceaccount,disruption") as cluster:
        world, started = World(cluster), time.monotonic()
        port, world.doomed_api = await second_api_server(cluster)
        token = cluster.pki.tokens.read_text().split(",")[0]
        judge = Judge(cluster.server, cluster.pki.certificate, token, Referee)
        async with (
            world.doomed_api,
            TcpProxy(port) as api_link,
            TcpProxy(cluster.redis_port) as redis_link,
            asyncio.TaskGroup() as group,
        ):
            watching = group.create_task(judge.watch())
            announce = judge.of_gangs.fault_begins
            inflicted = Faults(world, random.Random(seed), api_link, redis_link, announce)
            chaos = Chaos(world, judge, inflicted, seed)
            await chaos.churn.set_up(NODES)
            kubelet = group.create_task(chaos.churn.play_the_kubelet())
            agents = group.create_task(chaos.agents.run())
            controller = group.create_task(chaos.churn.jobs.control())
            # First one Redis behind a proxy, then a primary and a replica under Sentinel.
            await chaos.faults.start_services()
            cluster.start_kube_lane()
            await chaos.storm(faults - faults // 2, pods / 2)
            ends = announce()
            await world.stop(*REPLICAS)
            sentinels = Sentinels(cluster)
            await sentinels.start()
            await chaos.faults.start_services(sentinels)
            ends()
            await chaos.storm(faults // 2, pods / 2)
            chaos.churn.jobs.stop()
            chaos.churn.replaces_moved_pods = False
            await controller
            kubelet.cancel()
            agents.cancel()
            await chaos.clear()
            watching.cancel()
        await world.close()
        return chaos.report() | {"seconds": round(time.monotonic() - started)}


async def main(faults=500, pods=20_000, seed=1):
    folder = tempfile.mkdtemp(prefix="gpuslice-chaos-")
    print(f"Logs go to {folder}", file=sys.stderr)
    report = await run(Path(folder), await binaries.find(), faults, pods, seed)
    print(json.dumps(report, indent=2))
    return bool(report["violations"] or report["unexpected errors"])


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(int, sys.argv[1:]))))
