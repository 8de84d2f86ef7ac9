"""These tests run inside sandbox.sh. tests/integration/test_in_a_sandbox.py starts them."""

import pytest

from gpuslice.local import binaries
from gpuslice.local.cluster import LocalCluster
from tests.docker import engine
from tests.support import sandbox
from tests.support.world import World

collect_ignore_glob = [] if sandbox.IS_INSIDE else ["test_*.py"]


@pytest.fixture(scope="session")
async def terminal(tmp_path_factory):
    async with engine.running(tmp_path_factory.mktemp("home")) as terminal:
        yield terminal


@pytest.fixture
async def existing(tmp_path):
    """A cluster with none of our services."""
    folder, programs = tmp_path / "cluster", await binaries.find()
    async with LocalCluster(folder, programs, hosts=["api.internal"]) as cluster:
        world = World(cluster)
        yield world
        await world.close()
