"""Whether the kube lane's kube-scheduler suits the cluster, and is at work."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gpuslice.doctor.finding import Finding, Level
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import NotFound
from gpuslice_core.kube.installation import Container, Installation
from gpuslice_core.kube.version import Version
from gpuslice_core.model import names
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.record import Record
from gpuslice_core.model.text import some_of

_SILENCE = timedelta(minutes=2)  # Long enough to allow for this machine's clock.


class _Spec(Record, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None


class _Lease(Record, frozen=True):
    spec: _Spec = _Spec()


async def check(api: Api, version: Version, found: Installation) -> AsyncIterator[Finding]:
    logs = f"See: kubectl -n {found.namespace} logs deployment/scheduler -c kube-scheduler"
    ours = found.deployments.get("scheduler")
    if ours and ours.spec.replicas and (container := ours.container("kube-scheduler")):
        for finding in _skew(container, version, found):
            yield finding
        if await _is_led(api, found.namespace):
            yield Finding("kube-lane", "ok", "A kube-scheduler holds the lease.")
        else:
            message = "No kube-scheduler holds the lease, so pods of the kube lane stay Pending."
            yield Finding("kube-lane", "error", message, logs)
    else:
        logs = f"Run a kube-scheduler with the profile {names.KUBE_LANE}: see docs/webhook.md."
    waiting = f"spec.schedulerName={names.KUBE_LANE},spec.nodeName="
    pods = listing.each(api, listing.PODS, fieldSelector=waiting)
    if ignored := [str(pod.ref) async for pod in pods if _is_ignored(pod)]:
        yield Finding(
            "kube-lane", "error", f"No kube-scheduler has tried {some_of(ignored)}.", logs
        )


def _skew(container: Container, version: Version, found: Installation) -> Iterator[Finding]:
    if not (tag := re.search(r":v?1\.(\d+)\.\d+", container.image)):
        return
    minor, wanted = int(tag[1]), version.release[1]
    if minor not in (wanted, wanted - 1):
        level: Level = "error" if minor > wanted else "warning"
        harm = "waits for APIs that are not there" if minor > wanted else "misses newer pod fields"
        yield Finding(
            "kube-lane",
            level,
            f"kube-scheduler 1.{minor} {harm}: the cluster is 1.{wanted}.",
            found.upgrade("scheduler.kubeScheduler.image.tag=")
            if found.by_chart
            else f"Set kube-scheduler's newTag to {version.upstream} in your kustomization.",
        )
    if minor < 31 and container.readiness_probe.http_get.path == "/readyz":
        message = f"kube-scheduler 1.{minor} has no /readyz, so its pods never get ready."
        yield Finding("kube-lane", "error", message, "Add the component kubernetes-1.30.")


async def _is_led(api: Api, namespace: str) -> bool:
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{names.KUBE_LANE}"
    with suppress(NotFound):
        lease = (await api.get(path, _Lease)).spec
        return bool(lease.holder_identity) and not _is_long_ago(lease.renew_time)
    return False


def _is_ignored(pod: PodObject) -> bool:
    """A pod that was tried, or is gated, has a condition that says so."""
    untouched = not (pod.unschedulable or pod.terminating or pod.finished)
    return untouched and _is_long_ago(pod.metadata.creation_timestamp)


def _is_long_ago(moment: datetime | None) -> bool:
    return moment is None or datetime.now(UTC) - moment > _SILENCE
