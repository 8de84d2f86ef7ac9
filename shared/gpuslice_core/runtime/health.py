"""Liveness and readiness.

A service is ready while none of its tasks reports a problem. It is live while each of them keeps
reporting anything at all: a restart cures a task that hangs, but never a missing right or Redis.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from gpuslice_core.model.record import encode

log = structlog.get_logger()
READY = Gauge("gpuslice_ready", "1 while this task of the service can do its work.", ["task"])

Describe = Callable[[], Awaitable[Mapping[str, object]]]  # What else doctor is told.

_STALLED_AFTER = 300


class Pulse:
    """How one task is doing."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.problem = "Starting."
        self._last = time.monotonic()
        READY.labels(task).set(0)

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._last > _STALLED_AFTER

    def beat(self) -> None:
        self._last = time.monotonic()

    def ok(self) -> None:
        self.beat()
        if self.problem:
            self.problem = ""
            READY.labels(self.task).set(1)
            log.info("ready", task=self.task)

    def unready(self, problem: str) -> None:
        self.beat()
        if problem != self.problem:
            self.problem = problem
            READY.labels(self.task).set(0)
            log.warning("unready", task=self.task, cause=problem)


def application(pulses: Iterable[Pulse], describe: Describe) -> web.Application:
    def problems() -> list[str]:
        return list(dict.fromkeys(pulse.problem for pulse in pulses if pulse.problem))

    def verdict(problems: list[str]) -> web.Response:
        text = "\n".join(problems) or "ok"
        return web.Response(text=text + "\n", status=503 if problems else 200)

    async def healthz(_: web.Request) -> web.Response:
        return verdict([f"The task {pulse.task} has stalled." for pulse in pulses if pulse.stalled])

    async def readyz(_: web.Request) -> web.Response:
        return verdict(problems())

    async def statusz(_: web.Request) -> web.Response:
        body = encode({**await describe(), "problems": problems()})
        return web.Response(body=body, content_type="application/json")

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest)  # With many cards it takes long.
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(web.get(f"/{f.__name__}", f) for f in (healthz, readyz, statusz, metrics))
    return app
