"""Running the services' real code one request at a time, in an order that a seed chooses.

Redis and its scripts are real. The API server is a few dicts, so that a run takes no time.
"""

import asyncio
import json
from contextlib import asynccontextmanager

import msgspec

from gpuslice_core.bus.store import RedisSettings, Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube.errors import Conflict, NotFound


class Gates:
    """Every request waits here until the test lets it through, loses it, or loses its reply."""

    def __init__(self):
        self.waiting = []
        self.busy = 0

    async def enter(self, who):
        fate = asyncio.get_running_loop().create_future()
        self.waiting.append((who, fate))
        if await fate == "lost":
            raise Outage("The request was lost.")
        return fate.result()

    async def settle(self):
        """Until every actor has ended or stands at a gate."""
        calm = 0
        while calm < 9:
            calm = 0 if self.busy else calm + 1
            await asyncio.sleep(0)
        self.waiting = [(who, fate) for who, fate in self.waiting if not fate.done()]


class GatedStore(Store):
    def __init__(self, url, gates, who):
        super().__init__(RedisSettings(url))
        self._gates, self._who = gates, who

    @asynccontextmanager
    async def session(self):
        fate = await self._gates.enter(self._who)
        self._gates.busy += 1
        try:
            async with super().session() as redis:
                yield redis
        finally:
            self._gates.busy -= 1
        if fate != "pass":
            raise Outage("The reply was lost.")


class Objects:
    """Pods and nodes with resourceVersions, and the log that a watch replays."""

    def __init__(self):
        self.items = {"pods": {}, "nodes": {}}
        self.log = []
        self.late = []  # Writes whose sender has given up, and that may yet arrive.

    def put(self, kind, item, gone=False):
        item["metadata"]["resourceVersion"] = str(len(self.log) + 1)
        self.log.append((kind, json.dumps(item), gone))
        self.items[kind][item["metadata"]["name"]] = item
        if gone:
            del self.items[kind][item["metadata"]["name"]]

    def serve(self, method, path, body, query):
        kind, *rest = path.removeprefix("/api/v1/").removeprefix("namespaces/default/").split("/")
        if not rest:
            unbound = "fieldSelector" in query
            items = [i for i in self.items[kind].values() if not (unbound and bound(i))]
            return {"metadata": {"resourceVersion": str(len(self.log))}, "items": items}
        if (pod := self.items[kind].get(rest[0])) is None:
            raise NotFound
        if method == "GET":
            return pod
        if body["metadata"].get("uid", pod["metadata"]["uid"]) != pod["metadata"]["uid"]:
            raise Conflict if method == "POST" else NotFound
        if method == "POST":
            version = body["metadata"].get("resourceVersion") or pod["metadata"]["resourceVersion"]
            if bound(pod) or version != pod["metadata"]["resourceVersion"]:
                raise Conflict
            pod["spec"]["nodeName"] = body["target"]["name"]
            pod["metadata"]["annotations"] |= body["metadata"]["annotations"]
        elif pod["status"] == pod["status"] | body["status"]:
            return pod
        else:
            pod["status"] |= body["status"]
        self.put(kind, pod)
        return pod


def bound(pod):
    return "nodeName" in pod["spec"]


class GatedApi:
    def __init__(self, objects, gates, who):
        self._objects, self._gates, self._who = objects, gates, who

    async def get(self, path, reply):
        return msgspec.json.decode(await self.send("GET", path), type=reply)

    async def send(self, method, path, body=None, *, query=(), timeout=0):
        fate = await self._gates.enter(self._who)
        if fate == "late":
            self._objects.late.append((method, path, body, query))
        else:
            reply = json.dumps(self._objects.serve(method, path, body, query)).encode()
        if fate != "pass":
            raise Outage("The reply was lost.")
        return reply
