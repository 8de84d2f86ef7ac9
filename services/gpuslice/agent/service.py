"""The agent's tasks, and how it leaves a node."""

import asyncio
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import structlog

from gpuslice.agent import admission, kubelet
from gpuslice.agent.blocking import in_thread
from gpuslice.agent.discovery import Discovery, DriverCameLate, Found
from gpuslice.agent.limits.inspector import Inspector
from gpuslice.agent.nvml import Nvml
from gpuslice.agent.plugin import Plugin
from gpuslice.agent.publish import keep_published, publish
from gpuslice.agent.sampling import sample
from gpuslice.agent.settings import Settings
from gpuslice.agent.usage import Usage
from gpuslice.agent.view import View
from gpuslice_core.errors import Outage
from gpuslice_core.kube import listing, rights, slices
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Denied
from gpuslice_core.metering.meter import Meter
from gpuslice_core.model import names
from gpuslice_core.model.report import Limits
from gpuslice_core.model.rivals import DRA_DRIVER
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task, probe

log = structlog.get_logger()

_T = TypeVar("_T")

_QUIET = 2  # Seconds in which a Binding that was on its way when the node closed will arrive.
_LONGEST_GOODBYE = 20
_WEDGED = 8  # Seconds without an answer from NVML.
_WATCH_SECONDS = 120  # There is an agent on every node, so each asks the API server little.


class Agent:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._view = View(api, settings)
        self._plugin = Plugin(self._view)
        self._nvml = Nvml()
        self._discovery = Discovery(self._nvml, settings)
        self._usage = Usage(self._view)
        self._meter = Meter(api, settings.poll)
        self._inspector = Inspector(self._nvml, settings)

    def tasks(self) -> dict[str, Task]:
        view, api = self._view, self._view.api
        needed = rights.NEEDED["agent"] + (rights.TO_EVICT if view.settings.evict else ())
        limited = view.settings.limits is not Limits.OFF
        needed += rights.TO_SEE_NAMESPACES * limited
        own = f"metadata.name={view.settings.node}"
        tasks: dict[str, Task] = {
            "node": view.nodes.follower(api, listing.NODES, _WATCH_SECONDS, fieldSelector=own),
            "pods": view.pods.follower(
                api, listing.PODS, _WATCH_SECONDS, fieldSelector=view.on_node
            ),
            "namespaces": self._follow_namespaces,
            "slices": self._follow_slices,
            "cards": self._scan,
            "usage": self._measure,
            "plugin": self._plugin.run,
            "publish": partial(keep_published, view),
            "rights": probe(lambda: rights.require(api, "agent", needed), every=60),
        }
        return tasks | ({"limits": self._inspect} if limited else {})

    async def leave(self) -> None:
        """A pod that is bound while no plugin runs fails for good. So close the node first."""
        view = self._view
        try:
            if view.complete and not view.unplugged:
                view.unplugged = "the agent is stopped"
                async with asyncio.timeout(_LONGEST_GOODBYE):
                    await publish(view)
                    await self._finish_admissions()
        except (Outage, ApiError, TimeoutError) as error:
            log.warning("leaving in haste", cause=str(error) or "Pods still await admission.")
        finally:
            await self._plugin.close()

    async def _finish_admissions(self) -> None:
        view, busy_at = self._view, time.monotonic()
        while time.monotonic() - busy_at < _QUIET:
            await asyncio.sleep(0.2)
            served = kubelet.served(view.settings)
            async for pod in listing.each(view.api, listing.PODS, fieldSelector=view.on_node):
                if admission.unserved(pod, served):
                    busy_at = time.monotonic()

    async def _follow_namespaces(self, pulse: Pulse) -> None:
        """Earlier releases' roles lack the right, and must still work."""
        view = self._view
        while await rights.missing(view.api, rights.TO_SEE_NAMESPACES):
            log.warning(f"{names.IDLE_AFTER} of a Namespace would go unseen, for lack of the right")
            pulse.ok()
            await asyncio.sleep(_WATCH_SECONDS)
        await view.namespaces.follower(view.api, listing.NAMESPACES, _WATCH_SECONDS)(pulse)

    async def _follow_slices(self, pulse: Pulse) -> None:
        view = self._view
        own = f"{view.on_node},spec.driver={DRA_DRIVER}"
        while True:
            try:
                if kind := await slices.kind(view.api):
                    follow = view.dra_slices.follower
                    await follow(view.api, kind, _WATCH_SECONDS, fieldSelector=own)(pulse)
            except Denied as denial:  # Earlier releases' roles lack the right, and must still work.
                if view.dra_slices.items:  # A rival that was seen counts until it is seen to go.
                    raise
                log.warning("a DRA driver would go unseen", cause=str(denial))
            await view.dra_slices.keep_only(set())
            pulse.ok()
            await asyncio.sleep(_WATCH_SECONDS)

    async def _scan(self, pulse: Pulse) -> None:
        view = self._view

        def note(found: Found) -> None:
            view.found, view.scanned = found, True
            view.changed.set()
            pulse.ok()

        def close_the_cards() -> None:
            note(view.found.closed("NVML does not answer"))

        while True:
            try:
                note(await _patiently(self._discovery.scan, close_the_cards))
            except DriverCameLate:
                log.info("restarting, to be given the driver that has arrived")
                signal.raise_signal(signal.SIGTERM)
                return
            await asyncio.sleep(view.settings.poll)

    async def _measure(self, pulse: Pulse) -> None:
        view = self._view
        while True:
            pulse.ok()
            if view.found.cards and view.pods.listed:
                pods = dict(view.pods.items)  # As they were before they were measured.
                memory = await _patiently(self._nvml.processes, pulse.ok)
                work = await _patiently(self._nvml.work, pulse.ok)
                await self._usage.review(memory)
                if view.node and view.complete:
                    samples = sample(pods, memory, work)
                    await self._meter.update(
                        view.node, pods, view.namespaces.items, samples, time.time(), view.report()
                    )
            # The first offer waits for the first measurement.
            hurry = view.outside_mib is None and not view.complete
            await asyncio.sleep(min(view.settings.poll, 0.1) if hurry else view.settings.poll)

    async def _inspect(self, pulse: Pulse) -> None:
        view = self._view
        while True:
            pulse.ok()
            if view.pods.listed:
                pods = dict(view.pods.items)
                view.limited = await _patiently(partial(self._inspector.inspect, pods), pulse.ok)
                await self._inspector.tell(view.api, pods, view.limited)
            await asyncio.sleep(view.settings.poll)


async def _patiently(call: Callable[[], _T], while_wedged: Callable[[], None]) -> _T:
    """Outwait an NVML that hangs: a restart would only hang again."""
    result = in_thread(call)
    while not (await asyncio.wait([result], timeout=_WEDGED))[0]:
        while_wedged()
    return result.result()
