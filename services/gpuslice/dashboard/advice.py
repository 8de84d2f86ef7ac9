"""What `gpuslice why` says of a waiting pod, asked no more often than it is worth."""

import asyncio
import time

from msgspec import Struct

from gpuslice.survey.cache import Cache
from gpuslice.survey.why import why_from
from gpuslice_core.errors import Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.model.objects import PodObject

_SHARE_OF_TIME = 0.1  # That the advice for one pod may take.
_LEAST_SECONDS = 2  # For which advice is reused, since giving it lists the namespaces.
_PATIENCE_SECONDS = 10
_NODES_NAMED = 4


class Reason(Struct):
    reason: str
    count: int
    nodes: list[str]


class Advice(Struct):
    verdict: str
    summary: str
    preemption: str = ""
    help: list[str] = []
    reasons: list[Reason] = []


class Adviser:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._given: dict[str, tuple[float, Advice]] = {}  # By UID, with the time of its expiry.
        self._turn = asyncio.Lock()

    async def advise(self, api: Api, pod: PodObject) -> Advice:
        async with self._turn:
            started, uid = time.monotonic(), pod.metadata.uid
            self._given = {key: each for key, each in self._given.items() if each[0] > started}
            if uid not in self._given:
                advice = await self._ask(api, pod)
                lasts = max((time.monotonic() - started) / _SHARE_OF_TIME, _LEAST_SECONDS)
                self._given[uid] = started + lasts, advice
            return self._given[uid][1]

    async def _ask(self, api: Api, pod: PodObject) -> Advice:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                answer = await why_from(api, self._cache, pod)
        except (Outage, ApiError, TimeoutError) as error:
            cause = str(error) or "The API server did not answer in time."
            return Advice("unknown", f"There is no advice. {cause}")
        reasons = [Reason(r.reason, len(r.nodes), r.nodes[:_NODES_NAMED]) for r in answer.reasons]
        return Advice(answer.verdict, answer.summary, answer.preemption, answer.help, reasons)
