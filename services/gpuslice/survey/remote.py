"""Asking the dashboard's warm cache.

The API server's service proxy drops the caller's identity, and any pod can reach the port. So each
question carries a proof of what its caller may read. The proof travels in the body, which audit
logs leave out.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct

from gpuslice.survey.answer import Answer
from gpuslice.survey.routes import Route
from gpuslice.survey.views import Survey
from gpuslice_core.errors import InputError
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Denied, NotFound, Unavailable
from gpuslice_core.model import decoding
from gpuslice_core.model.objects import Object, PodObject, PodRef

_Reply = TypeVar("_Reply")


class Question(Struct):
    key: str = ""  # With it, the caller may see all pods.
    namespace: str = ""  # For a survey of one.
    pod: PodRef | None = None
    proof: str = ""  # That the caller may read that pod.


def proof_of(pod: PodObject) -> str:
    """The UID alone would not do: a victim's Event gives that of the pod that preempted it.

    These fields never change, and the name of a token's volume ends in random letters.
    """
    meta, spec = pod.metadata, pod.spec
    parts = [each.name for each in spec.containers], [each.get("name") for each in spec.volumes]
    return hashlib.sha256(
        msgspec.json.encode([meta.uid, meta.creation_timestamp, parts])
    ).hexdigest()


async def read_key(api: Api, home: str) -> str:
    """The UID of an empty Secret: it is random, and RBAC decides who can learn it."""
    with suppress(NotFound):
        return (await api.get(f"/api/v1/namespaces/{home}/secrets/answers", Object)).metadata.uid
    return ""


class Remote:
    """Each method returns None where the caller has to list the cluster itself."""

    def __init__(self, api: Api, route: Route, warn: Callable[[str], None]) -> None:
        self._api, self._route, self._warn = api, route, warn

    async def why(self, pod: PodObject) -> Answer | None:
        question = Question(await self._key(), pod=pod.ref, proof=proof_of(pod))
        return await self._ask("why", question, Answer)

    async def survey(self, namespace: str) -> Survey | None:
        key = await self._key()
        return await self._ask("survey", Question(key, namespace), Survey) if key else None

    async def _key(self) -> str:
        with suppress(Denied, ApiError):
            return await read_key(self._api, self._route.namespace)
        return ""

    async def _ask(self, what: str, question: Question, reply: type[_Reply]) -> _Reply | None:
        try:
            body = await self._route.post(f"/v1/{what}", msgspec.to_builtins(question))
            return decoding.decode(body, reply)
        except (Denied, ApiError):  # It is not installed, or not for this user.
            pass
        except Unavailable as outage:
            self._warn(str(outage))
        except InputError as error:
            self._warn(f"The dashboard's answer is of no use; --direct skips it. {error}")
        return None
