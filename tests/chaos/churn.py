"""A workload that keeps the cluster nearly full, while pods and nodes come and go."""

import asyncio
import itertools
import time
from contextlib import suppress

from gpuslice_core.kube.errors import NotFound
from tests.chaos.agents import NOTEBOOK
from tests.chaos.jobs import Jobs
from tests.chaos.pod_rules import ZONES, pods_with_a_rule, storage
from tests.chaos.teams import GUARANTEES, LIMITS
from tests.support import checker, neighbours
from tests.support.builders import HOST, ZONE, anti_affinity, node, owned_by, pod, team
from tests.support.world import eventually

SHAPES = [[16, 16], [16, 24], [40], [16, 16, 16, 16]]
REQUESTS = [
    *({"memory": size} for size in ("2Gi", "4Gi", "4Gi", "6Gi", "8Gi", "12Gi")),
    {"compute": 30},
    {"memory": "4Gi", "compute": 40},
    {"memory": "6Gi", "gpu": 2},
    {"gpu": 1},
]
# A node has 8 CPUs and 32Gi, so that any of the three may run out before the others.
CPUS = ["100m", "100m", "500m", "1", "3"]
MEMORY = ["256Mi", "256Mi", "2Gi", "4Gi", "12Gi"]
WAITING = 40  # The queue that is kept up.
NEARLY_FULL = 0.88
GANGS = 0.1  # Their share of what is submitted.
WITH_A_RULE = 0.1  # And that of pods with a claim, an anti-affinity or a spread.
GRACE = 3
GUARDED = {"default": 1000, "red": 5}  # How many such pods each disruption budget keeps.


class Churn:
    def __init__(self, world, judge, random):
        self.world, self.judge, self.random = world, judge, random
        self.created = self.lost_nodes = 0
        self.fullness = []
        self.jobs = Jobs(self, judge.of_gangs.gangs, random)
        self._born, self._paths, self._priorities = {}, {}, []
        self._node_names = (f"n{i}" for i in itertools.count())
        self._bounced = set()
        self._intruders = []
        self._movable, self.replaces_moved_pods = {}, True

    async def set_up(self, nodes):
        self._priorities = [await self.world.priority_class(value) for value in (1, 1000)]
        self._priorities.append(await self.world.patient_class(2))
        for name in sorted(GUARANTEES.keys() - {"default"}):
            limit = {"limit": f"{LIMITS[name]}Mi"} if name in LIMITS else {}
            await self.world.add(team(name, guarantee=f"{GUARANTEES[name]}Mi", **limit))
            account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
            await eventually(lambda account=account: self.world.find(account))
        for name, least in GUARDED.items():
            spec = {"minAvailable": least, "selector": {"matchLabels": {"guarded": "yes"}}}
            kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": spec}
            await self.world.add(kind | {"metadata": {"name": "guard", "namespace": name}})
        disks = [each for name in GUARANTEES for each in storage(name)]
        self.judge.of_rules.claims = neighbours.bound_claims(disks)
        await self.world.add(*disks)
        for _ in range(nodes):
            await self.add_node()

    async def add_node(self):
        name, cards = next(self._node_names), self.random.choice(SHAPES)
        labels = {ZONE: self.random.choice(ZONES)}
        await self.world.add(node(name, cards, cpu="8", memory="32Gi", labels=labels))

    async def fill(self):
        """Faults keep the services down for much of the time, so they start on a full cluster."""
        async with asyncio.timeout(120):
            while self.judge.fullness() < NEARLY_FULL:
                await asyncio.gather(self.tick(4), asyncio.sleep(0.05))

    async def tick(self, pods):
        """Submit this many pods, and end as many as the queue is too long."""
        known = self.judge.pods
        staying = [name for name in known if name not in self.judge.ours_to_end]
        bound = [name for name in staying if "nodeName" in known[name]["spec"]]
        waiting = sorted(set(staying) - set(bound), key=self._born.get)
        excess = min(max(0, len(waiting) - WAITING), pods + 2)
        # Short of that, waiting pods leave instead, or the cluster would run empty in an outage.
        full = self.judge.fullness()
        self.fullness.append(full)
        leaving = self.random.sample(bound, min(len(bound), excess if full > NEARLY_FULL else 0))
        if len(waiting) > 5 * WAITING:
            leaving, pods = leaving[:1], 0
        impatient = waiting[: 0 if leaving else excess]
        leaving += [name for name in impatient if time.monotonic() - self._born[name] > 3]
        if waiting and self.random.random() < 0.2:  # Perhaps just as it is being bound.
            leaving.append(waiting[-1])
        await asyncio.gather(*map(self.end, set(leaving)), *(self._submit() for _ in range(pods)))

    async def _submit(self):
        choice, shape = self.random.choice, self.random.randrange(len(REQUESTS))
        spec = REQUESTS[shape] | {"requests": {"cpu": choice(CPUS), "memory": choice(MEMORY)}}
        spec["namespace"] = namespace = choice(list(GUARANTEES))
        # All of green's pods are always guaranteed: it has one priority, and borrows nothing.
        if self.random.random() < 0.25 and namespace != "green":
            spec["priorityClassName"] = choice(self._priorities)
        if self.random.random() < GANGS:
            return await self.jobs.submit(spec, may_be_guarded=namespace in GUARDED)
        if self.random.random() < WITH_A_RULE:
            rank = {key: spec[key] for key in ("namespace", "priorityClassName") if key in spec}
            return await asyncio.gather(*map(self.create, pods_with_a_rule(self.random, **rank)))
        if self.random.random() < 0.1:  # Departures seldom leave room enough, so these preempt.
            spec["requests"]["cpu"] = "7"
        if self.random.random() < 0.1:
            spec["schedulerName"] = "gpuslice-kube"
        if self.random.random() < 0.3 and namespace in GUARDED:
            spec["labels"] = {"guarded": "yes"}
        if self.random.random() < 0.15:  # When such a pod ends, its room is kept for a replacement.
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
            identity = dict.fromkeys(("name", "uid"), f"workload-{shape}")
            spec["metadata"] = {"ownerReferences": [owner | identity]}
        elif self.random.random() < 0.35:
            spec["metadata"] = owned_by(f"server-{self.created}")
            if self.random.random() < 0.7:
                spec["annotations"] = {"gpuslice.io/movable": "true"}
                self._movable[f"p{self.created}"] = spec
        # This team has no guarantee, so that an idle pod changes no other pod's standing.
        elif namespace == "default" and "labels" not in spec and self.random.random() < 0.7:
            spec["labels"] = NOTEBOOK
        return await self.create(pod(f"p{self.created}", **spec))

    async def _replace_the_moved(self):
        """One that the workload ends as it is being moved gets no replacement."""
        for name in sorted(self.judge.referee.moved & self._movable.keys()):
            spec = self._movable[f"p{self.created}"] = self._movable.pop(name)
            await self.create(pod(f"p{self.created}", **spec))

    async def create(self, manifest):
        name = manifest["metadata"]["name"]
        self.created += 1
        self._born[name] = time.monotonic()
        self._paths[name] = "{namespace}/{name}".format(**manifest["metadata"])
        await self.world.add(manifest)

    async def end(self, name):
        is_bound = "nodeName" in self.judge.pods.get(name, {"spec": {}})["spec"]
        if name in self.jobs:
            return await self.jobs.end(name, is_bound)
        if (how := self.random.random()) < 0.15 and is_bound:
            await self.succeed(name)
        elif how < 0.3:
            await self.delete(name, grace=60)
        return await self.delete(name)

    async def succeed(self, name):
        self.judge.ours_to_end.add(name)
        with suppress(NotFound):
            await self.world.set_status(self._paths[name], phase="Succeeded")

    async def delete(self, name, grace=0):
        self.judge.ours_to_end.add(name)
        with suppress(NotFound):
            await self.world.delete(self._paths[name], grace)

    async def play_the_kubelet(self):
        """Victims take a moment to stop. Guarded pods turn ready, or no budget counts them."""
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        while True:
            await asyncio.sleep(0.3)
            if self.replaces_moved_pods:
                await self._replace_the_moved()
            for name in sorted(self.judge.pods.keys() - self.judge.ours_to_end):
                each = self.judge.pods.get(name)
                with suppress(NotFound):
                    if not (each and "nodeName" in each["spec"]):
                        continue
                    if self.judge.referee.has_evicted(name) and self.random.random() < 0.4:
                        await self.world.delete(self._paths[name])
                    elif _is_guarded(each) and each["status"]["phase"] == "Pending":
                        await self.world.set_status(self._paths[name], **ready)

    async def break_a_gang(self):
        if name := self.jobs.any_of_a_whole_gang():
            await self.jobs.lose_for_good(name)

    async def intrude_on_a_gang(self):
        """Preemptors seldom choose a gang. This one can run only where one has left."""
        if not (member := self.judge.pods.get(self.jobs.any_of_a_whole_gang())):
            return
        self._intruders.append(name := f"intruder{self.created}")
        spec = {
            "nodeSelector": {HOST: member["spec"]["nodeName"]},
            "affinity": anti_affinity({"gpuslice.io/gang": checker.gang_of(member)}),
            "priorityClassName": self._priorities[1],
        }
        namespace = self.random.choice(["blue", "red"])
        await self.create(pod(name, namespace=namespace, memory="1Gi", **spec))

    async def end_intrusions(self):
        """The checks of a calm cluster know nothing of node selectors."""
        while self._intruders:
            await self.delete(self._intruders.pop())

    async def disturb_a_node(self):
        """It is replaced by another, or is back at once, or is NotReady for a time."""
        name = self.random.choice(sorted(self.judge.nodes.keys() - self._bounced))
        old, how = self.judge.nodes[name], self.random.random()
        if how < 0.25:
            for status in ("False", "True"):
                conditions = [{"type": "Ready", "status": status}]
                await self.world.patch_node(name, {"status": {"conditions": conditions}}, "/status")
                await asyncio.sleep(1)
            return
        await self.world.delete_node(name)
        # A node comes back once at most, so that no grace which began earlier can cover it.
        if how < 0.5 and len(self._bounced) < len(self.judge.nodes) // 2:
            self._bounced.add(name)
            again = old | {"metadata": old["metadata"] | {"resourceVersion": ""}}
            await self.world.call("POST", "/api/v1/nodes", again)  # If listed, it has no kind.
        else:
            self.lost_nodes += 1
            await self.add_node()


def _is_guarded(each):
    return "guarded" in each["metadata"].get("labels", {})
