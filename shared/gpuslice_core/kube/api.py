"""Requests to the API server.

Bodies are read raw: a client library's model objects cost several times what decoding the few
fields that we need does.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from gpuslice_core.errors import InputError
from gpuslice_core.kube import credentials, errors
from gpuslice_core.kube.credentials import Configuration
from gpuslice_core.model import decoding

_Reply = TypeVar("_Reply")

TIMEOUT = 10.0
_CONCURRENCY = 32  # More requests at once only queue up inside the API server.
_READ_BUFFER = 2**21  # Holds the largest object that etcd allows, which is 1.5 MiB.
_HEADERS = {"Accept": "application/json", "User-Agent": f"gpuslice/{version('gpuslice')}"}


class Api:
    """Connects on first use, so that a missing kubeconfig is an outage like any other."""

    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._configuration: Configuration | None = None
        self._session: aiohttp.ClientSession | None = None
        self._reload = True
        self._loading = asyncio.Lock()
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def default_namespace(self) -> str:
        """The one that kubectl would use without -n."""
        current, namespaces = credentials.contexts(self._kubeconfig)
        return namespaces.get(self._context or current, "default")

    async def extension(self, name: str) -> object:
        """What the kubeconfig notes about the cluster under this name, or None."""
        configuration, _ = await self._connect()
        return configuration.extensions.get(name)

    async def get(self, path: str, reply: type[_Reply], **query: str | int) -> _Reply:
        return decode(await self.send("GET", path, query=query), reply)

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str | int] | None = None,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """A PATCH is a strategic merge patch."""
        async with self._slots, self.open(method, path, body, query, timeout) as response:
            return await response.read()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str | int] | None,
        timeout: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still to be read."""
        configuration, session = await self._connect()
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = _HEADERS | {"Content-Type": f"application/{kind}"}
        try:
            response = await session.request(
                method,
                f"{configuration.server}{path}" + (f"?{urlencode(query)}" if query else ""),
                headers=[*headers.items(), *configuration.headers()],
                data=None if body is None else msgspec.json.encode(body),
                proxy=configuration.proxy,
                server_hostname=configuration.server_name,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=3),
            )
            async with response:
                if response.status >= 300:
                    self._reload |= response.status == 401  # The token may have been replaced.
                    retry_after = response.headers.get("Retry-After", "")
                    raise errors.from_reply(response.status, await response.read(), retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            self._reload |= isinstance(error, aiohttp.ClientConnectorError)
            raise errors.Unavailable(
                f"Cannot reach the API server at {configuration.server} ({_cause(error)})."
            ) from None

    async def _connect(self) -> tuple[Configuration, aiohttp.ClientSession]:
        if self._reload:
            async with self._loading:
                if self._reload:
                    await self._load()
        assert self._configuration
        assert self._session
        return self._configuration, self._session

    async def _load(self) -> None:
        old, new = self._configuration, await credentials.load(self._kubeconfig, self._context)
        if not old or (old.server, old.tls) != (new.server, new.tls):
            trust = new.tls.context()
            await self.close()
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=trust), read_bufsize=_READ_BUFFER
            )
        self._configuration, self._reload = new, False


def _cause(error: Exception) -> str:
    """Some of aiohttp's errors quote the proxy's URL, with its password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not HTTP"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL or the proxy's is not valid"
    return str(error) or "no answer in time"


def decode(body: bytes | msgspec.Raw, reply: type[_Reply]) -> _Reply:
    try:
        return decoding.decode(body, reply)
    except InputError as error:
        raise errors.Unavailable(f"The API server's reply is not as expected. {error}") from None
