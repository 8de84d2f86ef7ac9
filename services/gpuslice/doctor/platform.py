"""Which platform the cluster is, against the preset and the runtime class that were installed."""

from collections.abc import AsyncIterator, Collection, Sequence

from gpuslice.doctor.finding import Finding
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.installation import Installation
from gpuslice_core.kube.version import Version, groups
from gpuslice_core.model.objects import NodeObject, Object

# Not nvidia.com/gpu.present, which EKS sets too.
OPERATOR_LABEL = "nvidia.com/gpu.deploy.operator-validator"
NO_RUNTIME_CLASS = (
    "Create it, or set the chart's runtimeClass to one that exists. The GPU Operator's NRI mode "
    "deletes it: there, set runtimeClass to the empty string and agent.handover to cdi."
)

_PRESET = "gpuslice.io/platform"
_BY_VERSION = {"-gke.": "gke", "-eks-": "eks", "+k3s": "k3s", "+rke2": "rke2"}
_OVERLAYS = {
    "generic": "k8s",
    "gpu-operator": "k8s/overlays/gpu-operator",
    "rke2": "k8s/overlays/gpu-operator",
    "k3s": "k8s/overlays/k3s",
}
_RUNTIME_CLASSES = listing.Kind("/apis/node.k8s.io/v1/runtimeclasses", Object)


def presets_for(git_version: str, api_groups: Collection[str], labels: set[str]) -> list[str]:
    """Those that suit a cluster whose nodes have these label keys, the best first."""
    if "security.openshift.io" in api_groups:
        return ["openshift"]
    vendor = next((name for mark, name in _BY_VERSION.items() if mark in git_version), "generic")
    if vendor == "rke2":
        return ["rke2", "gpu-operator"]
    if OPERATOR_LABEL in labels:
        return ["gpu-operator", *(["k3s"] if vendor == "k3s" else [])]
    return ["aks" if "kubernetes.azure.com/cluster" in labels else vendor]


async def check(
    api: Api, version: Version, nodes: Sequence[NodeObject], found: Installation
) -> AsyncIterator[Finding]:
    labels = {key for node in nodes for key in node.metadata.labels}
    suitable = presets_for(version.git_version, await groups(api), labels)
    if not found.agents:
        yield Finding("platform", "ok", f"Install the chart with --set platform={suitable[0]}.")
        return
    classes = {each.metadata.name async for each in listing.each(api, _RUNTIME_CLASSES)}
    for agent in found.agents:
        if (preset := agent.metadata.annotations.get(_PRESET, "generic")) in suitable:
            yield Finding("platform", "ok", f"The preset {preset} suits this cluster.")
        else:
            message = f"The preset is {preset}, but this cluster looks like {suitable[0]}."
            yield Finding("platform", "warning", message, _switch(found, suitable[0]))
        if (name := agent.pod.runtime_class_name) and name not in classes:
            message = f"The agent's RuntimeClass {name} does not exist."
            yield Finding("runtime", "error", message, NO_RUNTIME_CLASS)


def _switch(found: Installation, preset: str) -> str:
    if found.by_chart:
        return found.upgrade(f"platform={preset}")
    if overlay := _OVERLAYS.get(preset):
        return f"Point your kustomization's `resources` at {overlay}, and apply it again."
    return f"Only the chart has this preset: see docs/upgrading.md, and set platform={preset}."
