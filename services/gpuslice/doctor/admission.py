"""Whether new pods really reach the webhook, what it gives them, and whether the policies hold."""

from collections.abc import AsyncIterator, Iterator, Sequence

from gpuslice.doctor.finding import Finding
from gpuslice.doctor.platform import NO_RUNTIME_CLASS
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, pods, webhooks
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, Refused
from gpuslice_core.kube.installation import Installation
from gpuslice_core.model import names
from gpuslice_core.model.node import PASSING_TAINTS, read_node
from gpuslice_core.model.objects import NodeObject, Object, PodObject
from gpuslice_core.model.selectors import NodeRules
from gpuslice_core.model.text import some_of

_POLICIES = {"gpuslice-agent", "gpuslice-assignment", "gpuslice-binding", "gpuslice-lanes"}
_REACH = (
    "See that the webhook is ready, and that the API server may reach its port: 9443, or the "
    "chart's webhook.port."
)
_TRUST = (
    "The caBundle of the MutatingWebhookConfiguration must vouch for the webhook's certificate. "
    "The webhook, or else cert-manager, sets it within seconds: if this lasts, see its log."
)


async def check(
    api: Api, nodes: Sequence[NodeObject], found: Installation | None, has_policies: bool
) -> AsyncIterator[Finding]:
    """Without `found` the services run outside, and nothing may advise a second ledger."""
    outcome, routed = await _dry_run(api, found)
    yield outcome
    for finding in _as_admitted(routed, nodes, found) if routed else ():
        yield finding
    if has_policies and found:
        kind = listing.Kind(f"{webhooks.GROUP}/validatingadmissionpolicybindings", Object)
        bound = {binding.metadata.name async for binding in listing.each(api, kind)}
        if lacking := sorted(_POLICIES - bound):
            message = f"These admission policies are not in force: {', '.join(lacking)}."
            yield Finding("webhook", "warning", message, found.reapply)


async def _dry_run(api: Api, found: Installation | None) -> tuple[Finding, PodObject | None]:
    try:
        pod = await pods.dry_run(api)
        if pod.spec.scheduler_name == names.STREAM_LANE:
            message = "A dry-run pod in the namespace default was routed."
            return Finding("webhook", "ok", message), pod
    except Denied:
        raise
    except Refused as refusal:
        if "RuntimeClass" in str(refusal):
            message = f"No GPU pod can be created. {refusal}"
            return Finding("runtime", "error", message, NO_RUNTIME_CLASS), None
        if "gpuslice-lanes" not in str(refusal):
            raise
    except Outage as error:
        fix = _TRUST if "x509:" in str(error) else _REACH
        return Finding("webhook", "error", f"No GPU pod can be created. {error}", fix), None
    fix = (
        f"Before 1.30, label namespaces gpuslice.io/webhook=enabled. {found.reapply}"
        if found
        else f"Have pods state schedulerName and {names.GPU} themselves."
    )
    message = "A dry-run pod in the namespace default did not reach the webhook."
    return Finding("webhook", "warning", message, fix), None


def _as_admitted(
    pod: PodObject, nodes: Sequence[NodeObject], found: Installation | None
) -> Iterator[Finding]:
    for agent in found.agents if found and not pod.spec.runtime_class_name else ():
        if name := agent.pod.runtime_class_name:
            message = f"The agent runs under the RuntimeClass {name}, but GPU pods get none."
            fix = f"Add GPUSLICE_RUNTIME_CLASS={name} to the settings."
            yield Finding("runtime", "warning", message, fix)

    rules = NodeRules(tolerations=pod.spec.tolerations)
    barriers = [
        {
            taint.key
            for taint in rules.untolerated(node.taints)
            if taint.effect != "PreferNoSchedule" and not taint.key.startswith(PASSING_TAINTS)
        }
        for node in map(read_node, nodes)
        if node.cards
    ]
    if barriers and all(barriers):
        keys = some_of(sorted(set().union(*barriers)))
        message = f"Every GPU node has a taint that GPU pods are not made to tolerate: {keys}."
        fix = "Add it to the chart's gpuTolerations (the webhook's --toleration), or to each pod."
        yield Finding("webhook", "warning", message, fix)
