import os
from pathlib import Path

import pytest

from gpuslice.local import binaries
from tests.support import downloads
from tests.support.proxies import ApiProxy
from tests.support.world import USUAL, ForkingCluster, World


def pytest_collection_modifyitems(items):
    """Slow tests with a cluster of their own go first, and those without services go together."""

    def kind(item):
        uses = item.fixturenames
        return "programs" not in uses, "shared_world" in uses, "bare" in uses

    items.sort(key=kind)
    # Each worker begins with an equal slice. These take minutes, so each goes first in another.
    longest = [item for item in items if item.path.name == "test_in_a_sandbox.py"]
    share = len(items) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    items[:] = [item for item in items if item not in longest]
    for worker, item in enumerate(longest):
        items.insert(worker * (share + 1), item)


@pytest.fixture(scope="session")
async def programs():
    own = os.environ.get("GPUSLICE_BIN_DIR")
    return await binaries.find(Path(own) if own else None)


@pytest.fixture(scope="session")
async def shared_world(programs, tmp_path_factory):
    # Without Kubernetes' own pod GC, a pod that goes was removed by ours.
    folder = tmp_path_factory.mktemp("cluster")
    async with ForkingCluster(folder, programs, controllers="*,-podgc") as cluster:
        world = World(cluster)
        yield world
        await world.close()


@pytest.fixture
async def world(shared_world):
    """An empty cluster with all services. The invariant is checked after the test."""
    await shared_world.begin(USUAL)
    yield shared_world
    await shared_world.end()


@pytest.fixture
async def admitting(world):
    """For a test that starts the webhook."""
    yield world
    await world.remove_webhook()


@pytest.fixture
async def bare(shared_world):
    """The same cluster with no service, and nothing in Redis."""
    await shared_world.begin(())
    yield shared_world
    await shared_world.end()


@pytest.fixture
async def proxy(shared_world):
    """A way to the API server on which a test can hold, fail or answer single requests."""
    async with ApiProxy(shared_world.cluster) as proxy:
        yield proxy


@pytest.fixture
async def old_world(tmp_path):
    """Kubernetes 1.24, with all services."""
    async with ForkingCluster(tmp_path, await downloads.kubernetes(downloads.OLDEST)) as cluster:
        world = World(cluster)
        await world.begin(USUAL)
        yield world
        await world.end()
        await world.close()
