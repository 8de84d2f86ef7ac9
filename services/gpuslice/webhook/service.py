"""Answering the API server's admission reviews."""

import asyncio
from base64 import b64encode
from typing import Any

import msgspec
import structlog
from aiohttp import web
from prometheus_client import Counter

from gpuslice.webhook import exposure, groups
from gpuslice.webhook.certificate import Served
from gpuslice.webhook.claims import bound_claims
from gpuslice.webhook.limits import Limits
from gpuslice_core.admission import Rules, mutate, patch, reapplied
from gpuslice_core.errors import InputError
from gpuslice_core.kube.api import Api
from gpuslice_core.model.decoding import decode
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.request import read_requests
from gpuslice_core.model.storage import claims_of
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Address, Task, idle, listening

log = structlog.get_logger()
REVIEWS = Counter("gpuslice_admissions", "Pods reviewed, by result.", ["result"])

_MAX_BODY = 16 * 2**20  # The API server takes 3 MiB, and its JSON escapes can swell that.


class _Request(msgspec.Struct):
    uid: str
    operation: str = "CREATE"
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")
    old_object: msgspec.Raw = msgspec.field(name="oldObject", default=msgspec.Raw(b"null"))


class _Review(msgspec.Struct):
    request: _Request


def server(
    api: Api, rules: Rules, limits: Limits, listen: Address, served: Served, linger: float
) -> Task:
    async def review(call: web.Request) -> web.Response:
        try:
            request = decode(await call.read(), _Review).request
        except InputError as error:
            raise web.HTTPBadRequest(text=f"This is no AdmissionReview: {error}") from None
        response = {"uid": request.uid} | await _response(api, request, rules, limits)
        reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(reply | {"response": response})

    async def serve(pulse: Pulse) -> None:
        app = web.Application(client_max_size=_MAX_BODY)
        app.router.add_post("/mutate", review)
        async with listening(app, listen, "--webhook-listen", served.context):
            try:
                await idle(pulse)
            finally:
                await asyncio.sleep(linger)

    return serve


async def _response(api: Api, request: _Request, rules: Rules, limits: Limits) -> dict[str, Any]:
    try:
        pod, exposed = decode(request.object, PodObject), decode(request.object, exposure.Pod)
        if request.operation == "UPDATE":
            return _allowed(pod, reapplied(pod, decode(request.old_object, PodObject), rules))
    except InputError:
        return {"allowed": True}  # No valid pod. The API server's own validation says it better.
    if request.operation != "CREATE" or not pod.spec.containers:
        return {"allowed": True}
    try:
        mutated, warnings = mutate(pod, rules)
        if mutated.spec.scheduler_name != pod.spec.scheduler_name and claims_of(pod):
            mutated, warnings = mutate(pod, rules, await bound_claims(api, pod))
    except InputError as refusal:
        REVIEWS.labels("refused").inc()
        log.info("refused", namespace=request.namespace, name=pod.metadata.name, cause=str(refusal))
        return {"allowed": False, "status": {"code": 400, "message": str(refusal)}}
    asking = {each.container for each in read_requests(mutated.spec)}
    warnings += [*exposure.warnings(exposed, asking), *limits.warnings(mutated)]
    warnings += await groups.warnings(api, mutated)
    return _allowed(pod, mutated) | {"warnings": warnings}


def _allowed(pod: PodObject, mutated: PodObject) -> dict[str, Any]:
    response: dict[str, Any] = {"allowed": True}
    if changes := list(patch(pod, mutated)):
        response["patchType"] = "JSONPatch"
        response["patch"] = b64encode(msgspec.json.encode(changes)).decode()
    REVIEWS.labels("changed" if changes else "unchanged").inc()
    return response
