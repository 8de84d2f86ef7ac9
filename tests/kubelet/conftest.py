"""These tests run inside sandbox.sh. tests/integration/test_in_a_sandbox.py starts them."""

import pytest

from gpuslice.local import binaries
from tests.kubelet.machine import Machine
from tests.kubelet.node import RealNode
from tests.support import sandbox
from tests.support.world import ForkingCluster, World

collect_ignore_glob = [] if sandbox.IS_INSIDE else ["test_*.py"]


@pytest.fixture(scope="session")
async def shared_machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubelet")
    async with ForkingCluster(folder, await binaries.find()) as cluster:
        await RealNode(cluster).start()
        await cluster.start_services(
            {"watcher": (), "allocator": ["--policy=binpack"], "binder": ()}
        )
        machine = Machine(World(cluster), folder)
        await machine.prepare()
        yield machine
        await machine.world.close()


@pytest.fixture
async def machine(shared_machine):
    yield shared_machine
    await shared_machine.clear()
