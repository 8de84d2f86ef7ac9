"""The webhook's registration and the kube lane's configuration, from k8s/, for local use."""

import json
from collections.abc import Sequence
from pathlib import Path

from gpuslice.local import home, saved
from gpuslice.local.manifests import Manifest
from gpuslice.local.nodes import create_all
from gpuslice_core.dialects import DIALECTS
from gpuslice_core.errors import Outage
from gpuslice_core.kube import pods, webhooks
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError

_COLLECTIONS = {
    "MutatingWebhookConfiguration": "mutatingwebhookconfigurations",
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "validatingadmissionpolicybindings",
}


async def register_webhook(api: Api, address: str, dialects: Sequence[str] = ()) -> None:
    await home.create_secret(api, "webhook")
    for manifest in saved.objects(Path(__file__).with_name("admission.yaml")):
        for hook in manifest.get("webhooks", ()):
            hook["clientConfig"] = {"url": f"https://{address}/mutate"}
            if hook["name"] == "pods.gpuslice.io":
                _widen(hook["matchConditions"][0], dialects)
        await create_all(api, f"{webhooks.GROUP}/{_COLLECTIONS[manifest['kind']]}", [manifest])


async def check_webhook(api: Api) -> None:
    """Raises an outage until the API server calls it."""
    try:
        if not await pods.is_routed(api):
            raise Outage("The API server does not call the webhook yet.")
    except ApiError as error:
        raise Outage(str(error)) from None


def write_scheduler_config(path: Path, kubeconfig: Path, extender: str) -> None:
    (config,) = saved.objects(Path(__file__).with_name("scheduler-config.yaml"))
    config["clientConnection"] = {"kubeconfig": str(kubeconfig)}
    config["leaderElection"] = {"leaderElect": False}
    config["extenders"][0]["urlPrefix"] = f"http://{extender}"
    path.write_text(json.dumps(config, indent=2))


def _widen(condition: Manifest, dialects: Sequence[str]) -> None:
    resources = [key for name in dialects for key in DIALECTS[name].resources]
    annotations = [key for name in dialects for key in DIALECTS[name].annotations]
    expression = condition["expression"].replace(
        "['", "[" + "".join(f"'{r}', " for r in resources) + "'"
    )
    if annotations:
        expression += (
            f" || object.metadata.?annotations.orValue({{}}).exists(k, k in {annotations})"
        )
    condition["expression"] = expression
