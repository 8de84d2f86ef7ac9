"""The workloads that the chart or k8s/ has put into a cluster."""

from typing import NamedTuple

from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.model.objects import Condition, Metadata, Object
from gpuslice_core.model.record import Record

OURS = "app.kubernetes.io/name=gpuslice"
_RELEASE = "meta.helm.sh/release-name"


class _HttpGet(Record, frozen=True):
    path: str = ""


class _Probe(Record, frozen=True):
    http_get: _HttpGet = _HttpGet()


class Container(Record, frozen=True):
    name: str
    image: str = ""
    readiness_probe: _Probe = _Probe()


class _PodSpec(Record, frozen=True):
    containers: tuple[Container, ...]
    service_account_name: str = "default"
    runtime_class_name: str = ""
    node_selector: dict[str, str] = {}
    image_pull_secrets: tuple[dict[str, str], ...] = ()


class _Template(Record, frozen=True):
    spec: _PodSpec
    metadata: Metadata = Metadata()


class _Spec(Record, frozen=True):
    template: _Template
    replicas: int = 1


class _Status(Record, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    """A Deployment or a DaemonSet."""

    spec: _Spec
    status: _Status = _Status()

    @property
    def pod(self) -> _PodSpec:
        return self.spec.template.spec

    def container(self, name: str) -> Container | None:
        return next((each for each in self.pod.containers if each.name == name), None)


class Installation(NamedTuple):
    namespace: str
    deployments: dict[str, Workload]
    agents: list[Workload]

    @property
    def by_chart(self) -> bool:
        """Helm's own annotations would not show a chart that Argo CD rendered."""
        templates = (each.spec.template for each in (*self.deployments.values(), *self.agents))
        return any("gpuslice.io/checksum" in each.metadata.annotations for each in templates)

    @property
    def reapply(self) -> str:
        return self.upgrade() if self.by_chart else "Apply your kustomization of k8s/ again."

    def upgrade(self, setting: str = "") -> str:
        """How to change one of the chart's values. Plain `helm upgrade --set` drops the others."""
        named = (each.metadata.annotations.get(_RELEASE) for each in self.deployments.values())
        if not (release := next(filter(None, named), "")):
            return f"Sync the chart again{f', with {setting}' if setting else ''}."
        command = f"helm upgrade {release} CHART -n {self.namespace} --reset-then-reuse-values"
        return f"Run: {command}{f' --set {setting}' if setting else ''}"


async def find(api: Api, namespace: str) -> Installation:
    """In this namespace, or else in the one that it is in: a cluster has one at most."""

    async def ours(resource: str, selector: str) -> list[Workload]:
        kind = listing.Kind(f"/apis/apps/v1/{resource}", Workload)
        return [each async for each in listing.each(api, kind, labelSelector=selector)]

    deployments = await ours("deployments", OURS)
    if namespace not in (places := {each.metadata.namespace for each in deployments}):
        namespace = min(places, default=namespace)
    return Installation(
        namespace,
        {each.metadata.name: each for each in deployments if each.metadata.namespace == namespace},
        await ours("daemonsets", f"{OURS},app.kubernetes.io/component=agent"),
    )
