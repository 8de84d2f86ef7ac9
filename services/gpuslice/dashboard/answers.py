"""Answers for `status` and `why` from the warm cache. survey/remote.py is the other side."""

import asyncio
from hmac import compare_digest

import msgspec
import structlog
from aiohttp import web

from gpuslice.survey import remote
from gpuslice.survey.cache import Cache
from gpuslice.survey.remote import Question
from gpuslice.survey.status import surveyed
from gpuslice.survey.why import why_from
from gpuslice_core.errors import Outage
from gpuslice_core.kube import pods
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Address, Task, idle, listening, probe

log = structlog.get_logger()

_MOST_AT_ONCE = 8  # Any more would outwait their callers, and starve the page.
_LARGEST_QUESTION = 4096


class Answers:
    def __init__(self, api: Api, cache: Cache, home: str, need_key: bool) -> None:
        self._api, self._cache, self._home = api, cache, home
        self._key, self._need_key = "", need_key
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)

    def tasks(self, listen: Address) -> dict[str, Task]:
        async def serve(pulse: Pulse) -> None:
            app = web.Application(client_max_size=_LARGEST_QUESTION)
            app.router.add_post("/v1/{what:why|survey}", self._handle)
            flag = "--keyed-answers-listen" if self._need_key else "--answers-listen"
            async with listening(app, listen, flag):
                await idle(pulse)

        key, warm = probe(self._read_key, 10), probe(self._keep_warm, 5)
        return {"answers": serve, "answers-key": key, "answers-cache": warm}

    async def _read_key(self) -> None:
        self._key = await remote.read_key(self._api, self._home)

    async def _keep_warm(self) -> None:
        """Or else the first question in an hour would pay for every node that has changed since."""
        if self._cache.listed:
            async with self._cache.borrowed() as own:
                own.snapshot()

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            question = msgspec.json.decode(await request.read(), type=Question)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"The question cannot be read: {error}\n") from None
        is_why, sees_all = request.match_info["what"] == "why", _same(question.key, self._key)
        if not sees_all and (self._need_key or not is_why):
            raise _refusal(web.HTTPForbidden)
        if self._cache.problem or not self._cache.listed:
            raise web.HTTPServiceUnavailable(text="The cache is not current.\n")
        if self._slots.locked():
            raise web.HTTPTooManyRequests
        try:
            async with self._slots:
                answer = self._why(question, sees_all) if is_why else self._survey(question)
                body = msgspec.json.encode(await answer)
        except (Outage, ApiError) as error:
            log.warning("no answer", error=str(error))
            raise web.HTTPServiceUnavailable from None
        response = web.Response(body=body, content_type="application/json")
        response.enable_compression()
        return response

    async def _why(self, question: Question, sees_all: bool) -> object:
        """A wrong proof gets the same reply as a pod that does not exist."""
        ref, pod = question.pod, None
        if ref and ref in self._cache.refs():  # A guess must cost the API server nothing.
            pod = await pods.read(self._api, ref)
        if not (pod and _same(question.proof, remote.proof_of(pod))):
            raise _refusal(web.HTTPNotFound)
        return await why_from(self._api, self._cache, pod, discreet=not sees_all)

    async def _survey(self, question: Question) -> object:
        async with self._cache.borrowed() as own:
            survey = await surveyed(self._api, own)
        return survey.of_namespace(question.namespace) if question.namespace else survey


def _refusal(kind: type[web.HTTPClientError]) -> web.HTTPClientError:
    """As a Status, which tells the caller that this is no outage: it then reads the cluster."""
    status = {"kind": "Status", "code": kind.status_code, "details": {"name": "answer"}}
    return kind(text=msgspec.json.encode(status).decode(), content_type="application/json")


def _same(given: str, secret: str) -> bool:
    return bool(secret) and compare_digest(given.encode(), secret.encode())
