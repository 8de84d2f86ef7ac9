"""Force-deleting pods that no kubelet will ever finish."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from enum import StrEnum

import structlog
from aiolimiter import AsyncLimiter
from prometheus_client import Counter

from gpuslice.gc.settings import Settings
from gpuslice_core.bus.store import Store
from gpuslice_core.errors import Outage, first
from gpuslice_core.kube import events, listing, nodes, pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Conflict, Denied, NotFound, Refused, Unavailable
from gpuslice_core.kube.retry import retrying
from gpuslice_core.ledger import queries
from gpuslice_core.model.objects import PodObject
from gpuslice_core.runtime.metrics import start_at_zero

log = structlog.get_logger()
CLEANED = Counter("gpuslice_cleaned_pods", "Pods force-deleted, by cause.", ["cause"])
FAILURES = Counter("gpuslice_cleanup_failures", "Attempts to force-delete a pod that failed.")

_REVISIT_SECONDS = 30  # For nodes that keep pods: out of scope, held by a finalizer, dry run.
_PATCH_PATIENCE = 20  # Seconds of server errors after which a status patch counts as refused.
_PROOF_LIFETIME = 2
_PODS_AT_ONCE = 4


class Cause(StrEnum):
    VANISHED = "NodeVanished"
    OUT_OF_SERVICE = "NodeOutOfService"


class _NodeIsBack(Exception):
    pass


class GhostCollector:
    def __init__(self, store: Store, api: Api, settings: Settings) -> None:
        self._store, self._api, self._settings = store, api, settings
        self._rate = AsyncLimiter(1, 1 / settings.rate)
        start_at_zero(CLEANED, Cause)
        self._visited: dict[str, float] = {}
        self._patch_failing: dict[str, dict[str, float]] = {}  # By node, then UID: since when.

    async def due(self) -> list[str]:
        suspects = await self._suspects()
        self._visited = {n: at for n, at in self._visited.items() if n in suspects}
        self._patch_failing = {n: by for n, by in self._patch_failing.items() if n in suspects}
        now = time.monotonic()
        return [n for n in suspects if n not in self._visited or self._visited[n] <= now]

    async def visit(self, node: str) -> None:
        """Clean the node's pods if it is due. One that is still in its grace is found by `due`."""
        if (cause := (await self._suspects()).get(node)) is None:
            self._visited.pop(node, None)  # It has vanished anew, so earlier visits do not count.
            return
        self._visited[node] = time.monotonic() + 2  # Soon again, unless all goes well.
        slots = asyncio.Semaphore(_PODS_AT_ONCE)
        try:
            await self._prove(node, cause)
            ghosts = await self._ghosts(node, cause)
            async with asyncio.TaskGroup() as group:
                cleanups = [group.create_task(self._try(pod, cause, slots)) for pod in ghosts]
            if all(cleanup.result() for cleanup in cleanups):
                self._visited[node] = time.monotonic() + _REVISIT_SECONDS
        except* _NodeIsBack:
            log.info("node is back", node=node)
        except* ApiError as errors:
            raise Outage(f"Cannot ask about node {node}: {first(errors)}") from None

    async def _suspects(self) -> dict[str, Cause]:
        vanished = await queries.vanished_nodes(self._store, self._settings.node_grace)
        shut_down = await queries.out_of_service_nodes(self._store)
        return dict.fromkeys(shut_down, Cause.OUT_OF_SERVICE) | dict.fromkeys(
            vanished, Cause.VANISHED
        )

    async def _ghosts(self, node: str, cause: Cause) -> list[PodObject]:
        scope = self._settings
        on_node = listing.each(
            self._api,
            listing.PODS,
            fieldSelector=f"spec.nodeName={node}",
            labelSelector=scope.selector,
        )
        return [
            pod
            async for pod in on_node
            if (not scope.namespaces or pod.metadata.namespace in scope.namespaces)
            and (cause is Cause.VANISHED or pod.terminating)
            # A finalizer is its owner's to remove.
            and not (pod.finished and pod.awaits_finalizers)
        ]

    async def _try(self, pod: PodObject, cause: Cause, slots: asyncio.Semaphore) -> bool:
        """Returns whether the pod is dealt with. Its failure is no other pod's."""
        about = {"pod": str(pod.ref), "node": pod.spec.node_name, "cause": cause.value}
        if self._settings.dry_run:
            log.info("would force-delete pod", **about)
            return True
        try:
            async with slots:
                await self._rate.acquire()
                await self._clean(pod, cause, about)
        except NotFound:
            pass
        except (Outage, ApiError) as error:
            FAILURES.inc()
            log.warning("cannot force-delete pod", error=str(error), **about)
            return False
        return True

    async def _clean(self, pod: PodObject, cause: Cause, about: dict[str, str]) -> None:
        node = pod.spec.node_name
        why = f"Node {node} " + (
            "no longer exists" if cause is Cause.VANISHED else "is out of service"
        )
        unmarked = "" if pod.finished else await self._mark_failed(pod, cause, why)
        if pod.awaits_finalizers and unmarked:
            return  # An earlier visit deleted it and warned.
        await self._proven(node, cause, lambda: pods.force_delete(self._api, pod.ref))
        CLEANED.labels(cause.value).inc()
        message = f"{why}, so the pod was force-deleted."
        if unmarked:
            message += f" It could not be marked Failed first: {unmarked}"
            log.warning("force-deleted pod without marking it Failed", error=unmarked, **about)
        else:
            log.info("force-deleted pod", **about)
        await events.record(self._api, pod.ref, "Warning", cause.value, message)

    async def _mark_failed(self, pod: PodObject, cause: Cause, why: str) -> str:
        """Returns why it cannot be done. Kubernetes' own pod GC stops there, and leaves ghosts."""
        node = pod.spec.node_name
        failing = self._patch_failing.setdefault(node, {})

        async def patch() -> str:
            try:
                await pods.mark_disrupted(self._api, pod.ref, why)
            except (Refused, Denied) as refusal:
                return str(refusal)
            except Unavailable as error:
                since = failing.setdefault(pod.metadata.uid, time.monotonic())
                if time.monotonic() - since < _PATCH_PATIENCE:
                    raise
                return str(error)
            return ""

        return await self._proven(node, cause, patch) or ""

    async def _proven(
        self, node: str, cause: Cause, write: Callable[[], Awaitable[str | None]]
    ) -> str | None:
        """Each attempt at a write follows directly on a fresh proof."""

        async def attempt() -> str | None:
            await self._prove(node, cause)
            return await write()

        return await retrying(Conflict)(attempt)

    async def _prove(self, name: str, cause: Cause) -> None:
        """The ledger only raises suspicion. Proof is the API server's word, and it goes stale."""
        asked = time.monotonic()
        node = await nodes.read(self._api, name)
        if not (node is None if cause is Cause.VANISHED else node and node.out_of_service):
            raise _NodeIsBack
        if time.monotonic() - asked > _PROOF_LIFETIME:
            raise Unavailable(f"The answer about node {name} is too old to act on.")
