"""Finding out what really holds each pod, and how often it was refused."""

import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from prometheus_client import Counter, Gauge

from gpuslice.agent.host import Host
from gpuslice.agent.limits import folder, impose, tally
from gpuslice.agent.limits.impose import Terms
from gpuslice.agent.nvml import Nvml
from gpuslice.agent.sampling import container_ids
from gpuslice.agent.settings import Settings
from gpuslice_core.kube import events
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.report import Layer, Limit, Limits
from gpuslice_core.model.resources import Role

LAYER = Gauge("gpuslice_pod_limit", "1 for what holds a pod.", ["namespace", "pod", "layer"])
REFUSALS = Counter("gpuslice_pod_refusals", "Failed allocations.", ["namespace", "pod", "cause"])

_EARLIER = "it started before limits were turned on"
_EXEMPT = f"its Namespace had {names.HARD_LIMITS}=off when it started"
_NOT_LOADED = "no program in it has loaded the limiter, which needs glibc"
_NOT_SET = (
    "the driver has no limit for it: its toolkit is older than 1.20.1, or its env overrides it"
)
_EVENTS = {
    "OverBudget": "An allocation was refused: the container has reached its budget.",
    "CardFull": "An allocation within the budget failed: the card is full.",
}
# A deleted pod's containers may run on for a while. Nor need our watch show a new pod yet.
_POLLS_UNTIL_REMOVAL = 30


class Inspector:
    def __init__(self, nvml: Nvml, settings: Settings) -> None:
        self._nvml, self._settings, self._host = nvml, settings, Host(settings)
        self._cgroups: dict[str, Path] = {}  # By container id.
        self._started: set[str] = set()  # The container ids that the last inspection saw.
        self._gone_since: dict[str, float] = {}
        self._told: set[tuple[str, str]] = set()

    def inspect(self, pods: Mapping[str, PodObject]) -> dict[str, Limit]:
        """By UID. It may block."""
        found = {uid: _weakest(own) for uid, p in pods.items() if (own := [*self._containers(p)])}
        self._started = {each for pod in pods.values() for each in container_ids(pod).values()}
        self._cgroups = {key: path for key, path in self._cgroups.items() if key in self._started}
        self._remove_folders(pods)
        return found

    async def tell(self, api: Api, pods: Mapping[str, PodObject], found: dict[str, Limit]) -> None:
        LAYER.clear()
        REFUSALS.clear()
        due: dict[tuple[str, str], str] = {}
        for uid, limit in found.items():
            ref = pods[uid].ref
            LAYER.labels(ref.namespace, ref.name, limit.layer).set(1)
            REFUSALS.labels(ref.namespace, ref.name, "over-budget").inc(limit.over_budget)
            REFUSALS.labels(ref.namespace, ref.name, "card-full").inc(limit.card_full)
            counts = limit.over_budget, limit.card_full
            due |= {(uid, r): m for (r, m), n in zip(_EVENTS.items(), counts, strict=True) if n}
            if limit.why == _NOT_LOADED:
                due[uid, "NotLimited"] = f"The pod is not limited: {limit.why}."
        for uid, reason in due.keys() - self._told:
            await events.record(api, pods[uid].ref, "Warning", reason, due[uid, reason])
        self._told = set(due)

    def _containers(self, pod: PodObject) -> Iterator[Limit]:
        """The limit of each container that shares a card.

        A new container is left for the next inspection, since it has yet to load anything.
        """
        ids = container_ids(pod)
        for request in read_booking(pod).requests:
            is_over = request.role is Role.INIT and pod.status.phase != "Pending"
            if not (request.whole or is_over) and ids.get(request.container) in self._started:
                own = impose.folder_of(self._settings, pod.metadata.uid, request.container)
                yield self._limit_of(own, ids[request.container])

    def _limit_of(self, own: Path, container_id: str) -> Limit:
        try:
            if (terms := impose.terms_in(own)).limits is Limits.OFF:
                return Limit(Layer.NONE, _EXEMPT)
            loaded, *refusals = tally.read(own / folder.TALLY, len(terms.shares))
        except FileNotFoundError:
            return Limit(Layer.NONE, _EARLIER)
        except (OSError, msgspec.DecodeError) as error:
            return Limit(Layer.NONE, f"its folder on the node cannot be read ({error!s:.200})")
        if terms.driver_mib and self._driver_holds(terms, container_id):
            return Limit(Layer.DRIVER, "", terms.paced and loaded, *refusals)
        if loaded:
            return Limit(Layer.LIMITER, _NOT_SET * bool(terms.driver_mib), terms.paced, *refusals)
        return Limit(Layer.NONE, _NOT_LOADED)

    def _driver_holds(self, terms: Terms, container_id: str) -> bool:
        if not (cgroup := self._cgroups.get(container_id) or self._host.cgroup_of(container_id)):
            return False
        self._cgroups[container_id] = cgroup
        limits = (self._nvml.limit_mib(share.uuid, cgroup) for share in terms.shares)
        return all(limit and limit <= terms.driver_mib for limit in limits)

    def _remove_folders(self, pods: Mapping[str, PodObject]) -> None:
        """Of pods that are gone. Only names like a UID count: --limits-dir may hold more."""
        now, root = time.monotonic(), self._settings.limits_dir
        gone = {each.name for each in root.glob("????????-????-????-????-????????????")} - set(pods)
        self._gone_since = {uid: self._gone_since.get(uid, now) for uid in gone}
        for uid, since in self._gone_since.items():
            if now - since > _POLLS_UNTIL_REMOVAL * self._settings.poll:
                shutil.rmtree(root / uid, ignore_errors=True)


def _weakest(limits: list[Limit]) -> Limit:
    return msgspec.structs.replace(
        min(limits, key=lambda limit: list(Layer).index(limit.layer)),
        over_budget=sum(limit.over_budget for limit in limits),
        card_full=sum(limit.card_full for limit in limits),
    )
