"""Running a service: a few named tasks that outlast outages and stop together."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from ssl import SSLContext

import structlog
from aiohttp import web

from gpuslice_core.errors import InputError, Outage, first
from gpuslice_core.runtime import health
from gpuslice_core.runtime.health import Pulse

log = structlog.get_logger()

Task = Callable[[Pulse], Awaitable[None]]
Address = tuple[str, int]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.5


async def serve(
    listen: Address,
    tasks: Mapping[str, Task],
    describe: health.Describe,
    routes: Iterable[web.RouteDef] = (),
) -> None:
    """Run the tasks until cancelled, and say how they are doing at `listen`."""
    pulses = {name: Pulse(name) for name in tasks}
    app = health.application(pulses.values(), describe)
    app.add_routes(routes)
    async with listening(app, listen, "--listen"):
        log.info("started", listen=f"{listen[0]}:{listen[1]}")
        try:
            await keep_running(tasks, pulses)
        finally:
            log.info("stopped")


async def keep_running(tasks: Mapping[str, Task], pulses: Mapping[str, Pulse] = {}) -> None:
    """An outage restarts one task. Anything else ends them all."""
    async with asyncio.TaskGroup() as group:
        for name, task in tasks.items():
            group.create_task(_restarting(task, pulses.get(name) or Pulse(name)), name=name)


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, flag: str, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    host, port = address
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, None if host == "*" else host, port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"Cannot use {flag} {host}:{port}: {error}") from None
        yield
    finally:
        await runner.cleanup()


async def idle(pulse: Pulse) -> None:
    """For a task whose work is done by a server's handlers."""
    while True:
        pulse.ok()
        await asyncio.sleep(10)


def probe(check: Callable[[], Awaitable[None]], every: float) -> Task:
    """A task that keeps calling `check`, which raises an outage while something is wrong."""

    async def task(pulse: Pulse) -> None:
        while True:
            await check()
            pulse.ok()
            await asyncio.sleep(every)

    return task


async def until_done(step: Callable[[], Awaitable[None]]) -> None:
    """Outlast outages, saying what they are, until `step` has succeeded once."""
    pulse = Pulse("once")
    while True:
        try:
            return await step()
        except Outage as outage:
            pulse.unready(str(outage))
        await asyncio.sleep(_LONGEST_PAUSE)


async def _restarting(task: Task, pulse: Pulse) -> None:
    pause = _FIRST_PAUSE
    while True:
        try:
            # A task of its own: before Python 3.13, a TaskGroup that fails can leave its parent
            # marked as cancelling, which would read as a stop below.
            await asyncio.ensure_future(task(pulse))
        except* Outage as outages:
            pause = min(pause * 2, _LONGEST_PAUSE) if pulse.problem else _FIRST_PAUSE
            pulse.unready(str(first(outages)))
        except* asyncio.CancelledError:
            # Before Python 3.11.3, a timeout in a task that is so marked comes out as this.
            pass
        if (current := asyncio.current_task()) and current.cancelling():
            raise asyncio.CancelledError  # Also if an outage at the same moment had swallowed it.
        await asyncio.sleep(pause * random.uniform(0.7, 1))
