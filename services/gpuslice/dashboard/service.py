"""The dashboard's routes and tasks."""

import hashlib
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from importlib.resources import files

from aiohttp import web

from gpuslice.dashboard.answers import Answers
from gpuslice.dashboard.state import State
from gpuslice_core.kube import rights
from gpuslice_core.kube.api import Api
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Address, Task, idle, listening, probe

_Handler = Callable[[web.Request], Awaitable[web.Response]]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types make the browser refuse any text as markup, should the scripts ever offer some.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Dashboard:
    def __init__(self, hosts: Collection[str]) -> None:
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._state = State()

    def tasks(self, api: Api, page_listen: Address | None) -> dict[str, Task]:
        async def serve_page(pulse: Pulse) -> None:
            assert page_listen
            app = web.Application()
            app.add_routes(self.routes())
            async with listening(app, page_listen, "--page-listen"):
                await idle(pulse)

        checks = {"rights": probe(lambda: rights.require(api, "dashboard", rights.TO_VIEW), 5)}
        return self._state.followers(api) | checks | ({"page": serve_page} if page_listen else {})

    def answers(
        self, api: Api, listen: Address | None, namespace: str, need_key: bool
    ) -> dict[str, Task]:
        return Answers(api, self._state.cache, namespace, need_key).tasks(listen) if listen else {}

    def routes(self) -> list[web.RouteDef]:
        handlers: dict[str, _Handler] = {"/state.json": self._send_state}
        for file in (files(__package__) / "page").iterdir():
            if kind := _TYPES.get(file.name.rpartition(".")[2]):
                path = "/" + file.name.removesuffix("index.html")
                handlers[path] = _file(file.read_bytes(), kind)
        return [web.get(path, self._guarded(handler)) for path, handler in handlers.items()]

    async def _send_state(self, request: web.Request) -> web.Response:
        known = request.headers.get("If-None-Match")
        body = await self._state.answer(request.query, is_poll=bool(known))
        etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'
        headers = {"ETag": etag, "Vary": "Accept-Encoding"}
        if known == etag:
            return web.Response(status=304, headers=headers)
        response = web.Response(body=body, headers=headers, content_type="application/json")
        response.enable_compression()
        return response

    def _guarded(self, handler: _Handler) -> _Handler:
        """Refuses unknown host names: any site can point one at 127.0.0.1, and then read us."""

        async def guarded(request: web.Request) -> web.Response:
            if self._is_ours(request):
                response = await handler(request)
            else:
                advice = "Use localhost or an IP address, or add this name to --allow-host.\n"
                response = web.Response(status=403, text=advice)
            response.headers.update(_HEADERS)
            return response

        return guarded

    def _is_ours(self, request: web.Request) -> bool:
        try:
            host = request.url.host or ""
            return host in self._hosts or bool(ipaddress.ip_address(host))
        except ValueError:
            return False


def _file(body: bytes, kind: str) -> _Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return send
