"""Whether new pods really reach the webhook, and the policies guard what it cannot."""

from collections.abc import AsyncIterator

from gpuslice.doctor.finding import Finding
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, pods, webhooks
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, Refused
from gpuslice_core.model import names
from gpuslice_core.model.objects import Object

_POLICIES = {"gpuslice-assignment", "gpuslice-binding", "gpuslice-lanes"}
_REACH = "See that the webhook is ready, and that the API server may reach its port 9443."
_TRUST = (
    "The caBundle of the MutatingWebhookConfiguration must vouch for the webhook's certificate. "
    "The webhook, or else cert-manager, sets it within seconds: if this lasts, see its log."
)


async def check(api: Api, has_policies: bool, outside: bool) -> AsyncIterator[Finding]:
    """Services that run `outside` the cluster must never be told to install a second ledger."""
    yield await _dry_run(api, outside)
    if has_policies and not outside:
        kind = listing.Kind(f"{webhooks.GROUP}/validatingadmissionpolicybindings", Object)
        bound = {binding.metadata.name async for binding in listing.each(api, kind)}
        if lacking := sorted(_POLICIES - bound):
            message = f"These admission policies are not in force: {', '.join(lacking)}."
            yield Finding("webhook", "warning", message, "Run: kubectl apply -k k8s")


async def _dry_run(api: Api, outside: bool) -> Finding:
    try:
        routed = await pods.is_routed(api)
    except Denied:
        raise
    except Refused as refusal:
        if "gpuslice-lanes" not in str(refusal):
            raise
        routed = False
    except Outage as error:
        fix = _TRUST if "x509:" in str(error) else _REACH
        return Finding("webhook", "error", f"No GPU pod can be created. {error}", fix)
    if routed:
        return Finding("webhook", "ok", "A dry-run pod in the namespace default was routed.")
    return Finding(
        "webhook",
        "warning",
        "A dry-run pod in the namespace default did not reach the webhook.",
        f"Have pods state schedulerName and {names.GPU} themselves."
        if outside
        else "Apply k8s/. Before 1.30, label namespaces gpuslice.io/webhook=enabled.",
    )
