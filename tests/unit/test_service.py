import asyncio

from gpuslice.local.ports import free_port
from gpuslice_core.errors import Outage
from gpuslice_core.runtime.service import keep_running, serve
from tests.support.world import eventually


async def test_a_task_is_restarted_after_an_outage_inside_its_task_group():
    runs = []

    async def fail():
        await asyncio.sleep(0)
        raise Outage("down")

    async def task(pulse):
        runs.append(pulse.problem)
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    service = asyncio.create_task(serve(("127.0.0.1", free_port()), {"task": task}, describe=None))
    await eventually(lambda: len(runs) >= 3)
    service.cancel()
    await asyncio.wait([service])
    assert runs[:3] == ["Starting.", "down", "down"]
    assert service.cancelled()


async def test_a_task_that_ends_as_cancelled_without_being_stopped_is_restarted():
    runs = []

    async def task(pulse):
        runs.append(pulse)
        raise asyncio.CancelledError

    service = asyncio.create_task(keep_running({"task": task}))
    await eventually(lambda: len(runs) >= 2, timeout=5)
    service.cancel()
    await asyncio.wait([service])
    assert service.cancelled()
