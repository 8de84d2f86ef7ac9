"""Judges every moment of a run, from the API server's watch. It shares no code with gpuslice."""

import asyncio
import json
import math
import operator
import ssl
import time
from collections import Counter, defaultdict

import aiohttp

from tests.chaos.gangs import GangJudge
from tests.chaos.pod_rules import RuleJudge
from tests.support import checker


class Judge:
    def __init__(self, server, certificate, token, referee=None):
        self.nodes, self.pods = {}, {}  # By name.
        self.faults = []
        self.referee = referee and referee(self.nodes)
        self.of_gangs, self.of_rules = GangJudge(), RuleJudge()
        self.moments = 0
        self.bound_at = {}
        self.nominated = set()  # Pods whose status has shown a nomination.
        self.tight = Counter()  # Bindings that left under a tenth of a node's CPU, or memory.
        self.ours_to_end = set()  # Pods that the workload itself deletes or finishes.
        self.forced = []  # Pods that somebody else ended: (version, pod, node).
        self._lives = defaultdict(list)  # For each node, the versions between which it existed.
        self._sizes, self._used, self._charged = {}, defaultdict(Counter), {}
        self._server, self._token = server, token
        self._trust = ssl.create_default_context(cafile=certificate)

    async def watch(self):
        """Any gap in a watch is an error, so the API server that it uses is never restarted."""
        async with aiohttp.ClientSession(
            self._server,
            headers={"Authorization": f"Bearer {self._token}"},
            connector=aiohttp.TCPConnector(ssl=self._trust),
            timeout=aiohttp.ClientTimeout(total=None),
        ) as http:
            await asyncio.gather(
                self._follow(http, "nodes", self.see_node), self._follow(http, "pods", self.see_pod)
            )

    async def _follow(self, http, kind, see):
        listed = await (await http.get(f"/api/v1/{kind}")).json()
        for item in listed["items"]:
            see(item, gone=False)
        version = listed["metadata"]["resourceVersion"]
        while True:
            async with http.get(f"/api/v1/{kind}?watch=1&resourceVersion={version}") as reply:
                reply.raise_for_status()
                async for line in reply.content:
                    event = json.loads(line)
                    assert event["type"] != "ERROR", event
                    version = event["object"]["metadata"]["resourceVersion"]
                    see(event["object"], gone=event["type"] == "DELETED")

    def see_node(self, node, gone):
        name, version = node["metadata"]["name"], int(node["metadata"]["resourceVersion"])
        self.of_gangs.see_node(node, gone)
        self.of_rules.see_node(node, gone)
        self._sizes[name] = checker.capacity(node)
        if gone:
            del self.nodes[name]
            self._lives[name][-1][1] = version
            return
        if name not in self.nodes:
            self._lives[name].append([version, math.inf])
        self.nodes[name] = node

    def see_pod(self, pod, gone):
        self.moments += 1
        self.of_gangs.see_pod(pod, gone)
        self.of_rules.see_pod(pod, gone)
        if self.referee:
            self.referee.see(pod, gone)
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        if pod["status"].get("nominatedNodeName") and not node:
            self.nominated.add(name)
        holds = node and not gone and checker.is_live(pod)
        if name in self._charged and not holds:
            self._used[node].subtract(self._charged.pop(name))
            is_evicted = self.referee and self.referee.has_evicted(name)
            if name not in self.ours_to_end and not is_evicted:
                self.forced.append((int(pod["metadata"]["resourceVersion"]), name, node))
        elif holds and name not in self._charged:
            self.bound_at[name] = time.monotonic()
            self._charged[name] = checker.usage(pod)
            self._used[node].update(self._charged[name])
            self._judge_binding(pod, node)
        if gone:
            del self.pods[name]
        else:
            self.pods[name] = pod

    def _judge_binding(self, pod, node):
        if node not in self._sizes:  # The other watch is a moment behind. Judge what was held now.
            used = self._used[node].copy()
            asyncio.get_running_loop().call_later(5, self._judge, pod, node, used)
        else:
            self._judge(pod, node, self._used[node])

    def _judge(self, pod, node, used):
        size = self._sizes.get(node, Counter())
        self.tight.update(what for what in ("cpu", "memory") if used[what] > 0.9 * size[what])
        if over := used - size:
            self.faults.append(f"{pod['metadata']['name']} overbooked {node}: {dict(over)}")
        if node in self.nodes and checker.misassigned([self.nodes[node]], [pod]):
            self.faults.append(f"{pod['metadata']['name']} did not get what it asked for")

    def wrongly_ended(self):
        """With one etcd, versions order the events of both watches."""
        return [
            f"{pod} was ended while {node} existed"
            for version, pod, node in self.forced
            if any(born < version < died for born, died in self._lives[node])
        ]

    def fullness(self):
        """The mean over the nodes of what each has least left of: card memory, CPU or memory."""

        def parts(amounts):
            on_cards = sum(n for what, n in amounts.items() if what[1:] == ("memoryMiB",))
            return on_cards, amounts["cpu"], amounts["memory"]

        shares = [
            max(map(operator.truediv, parts(self._used[node]), parts(self._sizes[node])))
            for node in self.nodes
        ]
        return sum(shares) / max(1, len(shares))
