"""Writing what a list or a watch shows into the ledger."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic

import structlog
from prometheus_client import Counter, Gauge

from gpuslice_core.kube.listing import T
from gpuslice_core.ledger import changes
from gpuslice_core.ledger.changes import Change
from gpuslice_core.ledger.lease import Lease
from gpuslice_core.model.objects import NodeObject, Object, PodObject
from gpuslice_core.runtime.health import Pulse

log = structlog.get_logger()
MIRRORED = Counter("gpuslice_mirrored_objects", "Objects written to the ledger.", ["kind"])
LISTS = Counter("gpuslice_lists", "Complete lists from the API server.", ["kind"])
UNREADABLE = Gauge(
    "gpuslice_unreadable_objects", "Objects whose inventory or assignment is broken.", ["kind"]
)


@dataclass
class Mirror(Generic[T]):
    kind: str
    lease: Lease
    pulse: Pulse
    key: Callable[[T], str]
    change: Callable[[T], tuple[Change, str]]
    gone: Callable[[str], Change]
    known: Callable[[], Awaitable[set[str]]]
    _problems: dict[str, str] = field(default_factory=dict)

    async def apply(self, seen: list[tuple[T, bool]], listed: bool = False) -> None:
        batch = [self._forget(self.key(i)) if gone else self._translate(i) for i, gone in seen]
        await self.lease.mirror(batch, listed)
        MIRRORED.labels(self.kind).inc(len(seen))
        UNREADABLE.labels(self.kind).set(len(self._problems))
        self.pulse.beat()

    async def keep_only(self, listed: set[str]) -> None:
        await self.lease.mirror([self._forget(key) for key in await self.known() - listed])
        LISTS.labels(self.kind).inc()

    def _translate(self, item: T) -> Change:
        change, problem = self.change(item)
        if not problem:
            self._problems.pop(self.key(item), None)
        elif self._problems.get(self.key(item)) != problem:
            self._problems[self.key(item)] = problem
            name = f"{item.metadata.namespace}/{item.metadata.name}".lstrip("/")
            log.warning("object cannot be read", kind=self.kind, name=name, cause=problem)
        return change

    def _forget(self, key: str) -> Change:
        self._problems.pop(key, None)
        return self.gone(key)


def nodes(lease: Lease, pulse: Pulse) -> Mirror[NodeObject]:
    return Mirror(
        "node", lease, pulse, _name, changes.of_node, changes.node_gone, lease.known_nodes
    )


def pods(lease: Lease, pulse: Pulse) -> Mirror[PodObject]:
    return Mirror("pod", lease, pulse, _uid, changes.of_pod, changes.pod_gone, lease.known_pods)


def namespaces(lease: Lease, pulse: Pulse) -> Mirror[Object]:
    change, gone = changes.of_namespace, changes.namespace_gone
    return Mirror("namespace", lease, pulse, _name, change, gone, lease.known_namespaces)


def _name(item: Object) -> str:
    return item.metadata.name


def _uid(item: Object) -> str:
    return item.metadata.uid
