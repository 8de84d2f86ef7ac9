"""The cluster's version, what is installed in it, and with which rights."""

from collections.abc import AsyncIterator, Sequence

from gpuslice.doctor.finding import Finding
from gpuslice_core.kube import listing, rights
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import missing_right
from gpuslice_core.kube.rights import Account, Right
from gpuslice_core.kube.version import read as read_version
from gpuslice_core.model.objects import Condition, Object
from gpuslice_core.model.record import Record

OURS = "app.kubernetes.io/name=gpuslice"
SERVICES = ("watcher", "allocator", "binder", "gc", "scheduler", "webhook")

_RBAC = "rbac.authorization.k8s.io"
_TO_INSTALL = (
    Right("create", "namespaces"),
    Right("create", "deployments", "apps"),
    Right("create", "clusterroles", _RBAC),
    Right("create", "clusterrolebindings", _RBAC),
    Right("create", "priorityclasses", "scheduling.k8s.io"),
)


class _PodSpec(Record, frozen=True):
    service_account_name: str = "default"


class _Template(Record, frozen=True):
    spec: _PodSpec


class _Spec(Record, frozen=True):
    template: _Template


class _Status(Record, frozen=True):
    replicas: int = 0
    conditions: tuple[Condition, ...] = ()


class _Workload(Object, frozen=True):
    spec: _Spec
    status: _Status = _Status()


async def version(api: Api) -> Finding:
    found = await read_version(api)
    name, release = found.git_version, found.release
    if release < (1, 24):
        return Finding("kubernetes", "error", f"{name} is too old.", "Upgrade to 1.30 or later.")
    if release < (1, 30):
        fix = "Install with: kubectl apply -k k8s/overlays/before-1.30"
        return Finding("kubernetes", "warning", f"{name} is older than k8s/ assumes.", fix)
    return Finding("kubernetes", "ok", name)


async def installation(api: Api, namespace: str) -> AsyncIterator[Finding]:
    kind = listing.Kind(f"/apis/apps/v1/namespaces/{namespace}/deployments", _Workload)
    found = {d.metadata.name: d async for d in listing.each(api, kind, labelSelector=OURS)}
    if not found:
        yield Finding(
            "installation",
            "warning",
            f"gpuslice is not installed in the namespace {namespace}.",
            "Run: kubectl apply -k k8s. For services outside the cluster, pass --probe.",
        )
        yield await _may_install(api)
        return
    for service in SERVICES:
        if not (deployment := found.get(service)):
            message = f"There is no Deployment {service}."
            yield Finding("installation", "error", message, "Run: kubectl apply -k k8s")
            continue
        if not deployment.status.replicas:
            refusals = [
                c.message for c in deployment.status.conditions if c.type == "ReplicaFailure"
            ]
            yield Finding(
                "installation",
                "error",
                " ".join([f"The Deployment {service} has no pods.", *refusals]),
                f"See: kubectl -n {namespace} describe deployment {service}",
            )
        if needed := _needs(service, namespace):
            account = Account(namespace, deployment.spec.template.spec.service_account_name)
            for finding in await _rights_of(api, service, account, needed):
                yield finding
    async for finding in _agent(api):
        yield finding


def _needs(service: str, namespace: str) -> Sequence[Right]:
    if service == "webhook":
        return rights.of_webhook(namespace, "webhook", "gpuslice")
    if service == "scheduler":  # One from each role that it is bound to.
        return (
            Right("watch", "pods"),
            Right("update", "persistentvolumeclaims"),
            Right("update", "leases", "coordination.k8s.io", namespace=namespace),
        )
    return rights.NEEDED.get(service, ())


async def _agent(api: Api) -> AsyncIterator[Finding]:
    kind = listing.Kind("/apis/apps/v1/daemonsets", _Workload)
    selector = f"{OURS},app.kubernetes.io/component=agent"
    found = [daemons async for daemons in listing.each(api, kind, labelSelector=selector)]
    if not found:
        message = "There is no DaemonSet agent, so no container gets its cards."
        yield Finding("installation", "error", message, "Run: kubectl apply -k k8s")
    for daemons in found:
        account = Account(
            daemons.metadata.namespace, daemons.spec.template.spec.service_account_name
        )
        for finding in await _rights_of(api, "agent", account, rights.NEEDED["agent"]):
            yield finding


async def _may_install(api: Api) -> Finding:
    if lacking := await rights.missing(api, _TO_INSTALL):
        message = f"You may not create {', '.join(right.resource for right in lacking)}."
        return Finding("rights", "error", message, "Install as a cluster administrator.")
    return Finding("rights", "ok", "You may install gpuslice.")


async def _rights_of(
    api: Api, service: str, account: Account, needed: Sequence[Right]
) -> list[Finding]:
    return [
        Finding(
            "rights",
            "error",
            missing_right(f"The {service}'s account", right.verb, right.resource),
            "Run: kubectl apply -k k8s",
        )
        for right in await rights.missing(api, needed, account)
    ] or [Finding("rights", "ok", f"The {service}'s account has all that it needs.")]
