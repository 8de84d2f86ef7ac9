"""The ways to the dashboard's answers. Each outage says what to do about it."""

from typing import Annotated, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta, Struct

from gpuslice_core.errors import InputError
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Unavailable, from_reply

_EXTENSION = "gpuslice.io/answers"
_TIMEOUT = 5.0


class ServiceProxy(NamedTuple):
    """Through the API server, to an installation."""

    api: Api
    namespace: str  # Of the Service and the Secret `answers`.

    async def post(self, path: str, body: object) -> bytes:
        service = f"/api/v1/namespaces/{self.namespace}/services/answers:answers"
        try:
            return await self.api.send("POST", f"{service}/proxy{path}", body, timeout=_TIMEOUT)
        except Unavailable as outage:
            raise Unavailable(
                f"The Service {self.namespace}/answers gave no answer; --direct skips it. {outage} "
                "If the dashboard is ready, the API server may not reach dashboard.answersPort."
            ) from None


class Loopback(Struct):
    """For a local cluster, whose kubeconfig names it: an API server never proxies to loopback."""

    port: Annotated[int, Meta(ge=1, le=65535)]
    namespace: str  # Of the Secret `answers`.

    def as_extension(self) -> dict[str, object]:
        return {"name": _EXTENSION, "extension": msgspec.to_builtins(self)}

    async def post(self, path: str, body: object) -> bytes:
        address, timeout = f"127.0.0.1:{self.port}", aiohttp.ClientTimeout(total=_TIMEOUT)
        try:
            async with aiohttp.request(
                "POST", f"http://{address}{path}", json=body, timeout=timeout, allow_redirects=False
            ) as reply:
                if reply.status >= 300:
                    raise from_reply(reply.status, await reply.read())
                return await reply.read()
        except (Unavailable, aiohttp.ClientError, OSError):
            raise Unavailable(
                f"The dashboard at {address} gave no answer; --direct skips it."
            ) from None


Route = ServiceProxy | Loopback


async def route(api: Api, installed_in: str) -> Route:
    if (local := await api.extension(_EXTENSION)) is None:
        return ServiceProxy(api, installed_in)
    try:
        return msgspec.convert(local, Loopback)
    except msgspec.ValidationError as error:
        raise InputError(f"The kubeconfig's extension {_EXTENSION} is not valid: {error}") from None
