"""Other tools' pod groups on a real API server, where their CRDs and our rights come and go."""

import json

import msgspec
import pytest

from gpuslice.doctor import gangs
from gpuslice.survey.tables import fill_gangs
from gpuslice_core.errors import Outage
from gpuslice_core.kube import pod_groups, rights, version
from gpuslice_core.kube.api import Api, decode
from gpuslice_core.kube.errors import Refused
from gpuslice_core.kube.installation import Installation, Workload
from gpuslice_core.model.gang import read_membership
from gpuslice_core.model.objects import PodObject
from gpuslice_core.scheduling.state.snapshot import Snapshot
from tests.support.builders import RUNTIME_CLASS, node, workload
from tests.support.other_tools import (
    coscheduled,
    definition,
    group,
    jobset_pod,
    kueue_pod,
    member,
    pytorch_pod,
    replicated_job,
    volcano_pod,
)
from tests.support.world import collection, eventually

NOT_HONOURED = "GangNotHonoured"


class Definitions:
    def __init__(self, world):
        self.world, self.tables = world, set()

    async def add(self, *tables):
        for table in tables:
            await self.world.call("POST", collection(definition(table)), definition(table))
            self.tables.add(table)
        for table in tables:
            await eventually(lambda table=table: self._is_served(table))

    async def remove(self, table):
        """Its objects go with it."""
        manifest = definition(table)
        path = f"{collection(manifest)}/{manifest['metadata']['name']}"
        await self.world.call("DELETE", path)
        self.tables.remove(table)

        async def is_gone():
            return not (await self.world.find(path) or await self._is_served(table))

        await eventually(is_gone)

    async def create(self, *groups):
        for each in groups:
            await eventually(lambda each=each: self.world.call("POST", collection(each), each))

    async def _is_served(self, table):
        return await pod_groups.kind(self.world.api, table, await version.offered(self.world.api))


@pytest.fixture
async def crds(shared_world):
    definitions = Definitions(shared_world)
    yield definitions
    for table in list(definitions.tables):
        await definitions.remove(table)


async def table(world, name):
    stored = await world.redis.hgetall(f"gpuslice:catalog:{name}")
    return {key: json.loads(text) for key, text in stored.items()}


async def until_table_is(world, name, expected):
    async def check():
        assert await table(world, name) == expected
        return True

    await eventually(check)


async def warning(world, name):
    bound = await world.bound(name)
    (event,) = await eventually(lambda: world.events(bound, NOT_HONOURED))
    assert event["type"] == "Warning"
    return event["message"]


async def surveyed(api, manifest):
    """The size of its gang and the warning, as `why` would find them."""
    snapshot, gang = Snapshot(), read_membership(decode(json.dumps(manifest).encode(), PodObject))
    await fill_gangs(api, snapshot, [gang])
    return snapshot.catalog.terms_of(gang).size, snapshot.catalog.warning_for(gang)


async def test_a_kind_is_followed_from_its_first_pod_until_its_crd_goes(world, crds):
    await world.add(node("n1", [80]), coscheduled("early"), kueue_pod("odd", count="many"))
    assert "serves no podgroups.scheduling.x-k8s.io" in await warning(world, "early")
    assert "total-count is 'many'" in await warning(world, "odd")
    assert "serves no" in (await surveyed(world.api, coscheduled()))[1]

    await crds.add("coscheduling")
    late = await world.add(coscheduled("late", of="later", memory="99Gi"))
    await eventually(lambda: world.redis.exists(f"gpuslice:pod:{late['metadata']['uid']}"))
    assert "coscheduling" in await table(world, "group_access"), "the pod came first"

    await crds.create(
        group("coscheduling", "broken", minMember="three"),
        group("coscheduling", "single", minMember=1),
        group("coscheduling", "train", minMember=3),
    )
    await eventually(lambda: world.redis.hexists("gpuslice:catalog:coscheduling", "default/train"))
    records = await table(world, "coscheduling")
    assert records["default/train"] == {"size": 3}
    assert await surveyed(world.api, coscheduled()) == (3, "")
    await world.add(coscheduled("fine", of="single"), coscheduled("lost", of="broken"))
    assert "The PodGroup is not honoured" in await warning(world, "lost")
    assert await world.events(await world.bound("fine"), NOT_HONOURED) == []

    epoch = await world.redis.hget("gpuslice:meta", "epoch")
    await world.redis.delete("gpuslice:meta")

    async def is_rebuilt():
        return await world.redis.hget("gpuslice:meta", "epoch") not in (None, epoch)

    await eventually(is_rebuilt)
    assert "coscheduling" in await table(world, "group_access"), "the ledger was sealed first"
    await until_table_is(world, "coscheduling", records)

    await crds.remove("coscheduling")
    await until_table_is(world, "group_access", {})
    assert await table(world, "coscheduling") == {}
    await world.ready("watcher")


async def test_members_wait_for_their_pod_group_and_then_for_its_size(world, crds):
    await crds.add("coscheduling", "jobsets")
    await world.add(node("n1", [80]), coscheduled("a"), coscheduled("b"))
    await world.waits("a", "PodGroup 'train' of scheduling.x-k8s.io, which does not exist")
    await crds.create(group("coscheduling", minMember=3))
    await world.waits("b", "2 of 3 pods exist")
    await world.add(coscheduled("c"))
    for name in "abc":
        await world.bound(name)

    jobs = [replicated_job("driver"), replicated_job("workers", 2)]
    await crds.create(group("jobsets", replicatedJobs=jobs))
    *workers, driver = pods = jobset_pod(), jobset_pod(index=1), jobset_pod("driver", memory=None)
    for each in pods:  # Their Jobs do not exist, so the garbage collector would delete them.
        del each["metadata"]["ownerReferences"]
    await world.add(*workers)
    await world.waits("train-workers-0-0-x7k2p", "2 of 3 pods exist")
    await world.add(driver)
    for each in pods:
        await world.bound(each["metadata"]["name"])


async def test_a_pytorch_jobs_worker_waits_for_a_master_that_another_scheduler_binds(world):
    await world.add(node("n1", [80]), pytorch_pod("worker", "PET_NNODES=2"))
    await world.waits("train-worker-0", "1 of 2 pods exist")
    theirs = {"memory": None, "schedulerName": "default-scheduler", "nodeName": "n1"}
    await world.add(pytorch_pod("master", "PET_NNODES=2", **theirs))
    await world.bound("train-worker-0")


async def test_a_kind_that_is_denied_or_failing_stops_no_other_and_no_pod(bare, crds, proxy):
    await crds.add("volcano", "jobsets")
    jobs = [replicated_job("workers", 2, parallelism=4)]
    await crds.create(group("volcano", minMember=3), group("jobsets", replicatedJobs=jobs))
    withheld = [right[:2] for right in rights.TO_SEE_GROUPS["volcano"]]
    more = (*rights.TO_SEE_GROUPS["volcano"], *rights.TO_SEE_GROUPS["jobsets"])
    kubeconfig, change = await bare.account("watcher", withheld, more)
    for service in ("allocator", "binder"):
        await bare.start(service, ready=False)
    await bare.start("watcher", f"--kubeconfig={kubeconfig}")
    await until_table_is(bare, "group_access", {"volcano": "denied", "jobsets": "read"})
    assert await table(bare, "jobsets") == {"default/train": {"size": 8}}
    await bare.add(node("n1", [80]), volcano_pod("alone"))
    assert "may not read podgroups.scheduling.volcano.sh" in await warning(bare, "alone")
    await bare.delete("alone")
    async with Api(str(kubeconfig)) as api:
        assert "may not read" in (await surveyed(api, volcano_pod()))[1]
        assert await surveyed(api, jobset_pod()) == (8, "")

    await change(without=[("watch", "jobsets")])
    await until_table_is(bare, "group_access", {"volcano": "read", "jobsets": "denied"})
    await until_table_is(bare, "jobsets", {})
    assert await table(bare, "volcano") == {"default/train": {"size": 3}}

    # A watcher that takes over and gets no list keeps what it found, and lets no member start.
    await bare.stop("watcher")
    proxy.answer("GET /apis/scheduling.volcano.sh/v1beta1/podgroups", 500)
    await bare.start("watcher", proxy.flag)
    await until_table_is(bare, "group_access", {"volcano": "pending", "jobsets": "read"})
    assert await table(bare, "volcano") == {"default/train": {"size": 3}}
    await bare.add(member("plain"))
    await bare.bound("plain")
    await bare.stop("watcher")


async def test_the_api_server_sends_the_webhook_the_members_without_a_card(admitting):
    world = admitting
    await world.add(RUNTIME_CLASS)
    await world.cluster.start_webhook("--take-over=volcano", "--runtime-class=nvidia")
    cardless = {"memory": None, "schedulerName": "default-scheduler"}
    theirs = cardless | {"schedulerName": "volcano"}

    def own(size):
        return member("p", {"gpuslice.io/gang": "g"}, {"gpuslice.io/gang-size": size}, **cardless)

    async def lane(manifest):
        spec = (await world.call("POST", collection(manifest), manifest, dryRun="All"))["spec"]
        assert "runtimeClassName" not in spec
        return spec["schedulerName"]

    async def warnings(manifest):
        flags = ("create", "--dry-run=server", "-f-")
        return (await world.kubectl(*flags, stdin=json.dumps(manifest)))[2]

    for manifest in (
        own("2"),
        volcano_pod(**theirs),
        pytorch_pod("master", "PET_NNODES=2", **theirs),
    ):
        assert await lane(manifest) == "gpuslice"
    assert await lane(volcano_pod(**cardless)) == "default-scheduler"
    with pytest.raises(Refused, match="gang-size is 'two'"):
        await lane(own("two"))
    assert "serves no podgroups.scheduling.volcano.sh" in await warnings(volcano_pod())

    job = workload("Job", "train", member(restartPolicy="Never"))
    job["metadata"]["annotations"] = size = {"gpuslice.io/gang-size": "2"}

    async def is_warned():
        return "spec.template.metadata.annotations" in await warnings(job)

    await eventually(is_warned)
    job["spec"]["template"]["metadata"]["annotations"] = size
    assert await warnings(job) == ""

    await world.stop("webhook")
    assert await lane(volcano_pod(**theirs)) == "volcano"
    with pytest.raises(Outage, match="failed calling webhook"):
        await lane(own("2"))


async def test_doctor_warns_of_a_served_kind_that_the_watcher_may_not_read(bare, crds):
    await crds.add("kai", "jobsets")
    kubeconfig, _ = await bare.account("watcher", more=rights.TO_SEE_GROUPS["jobsets"])
    spec = {"containers": [], "serviceAccountName": kubeconfig.stem}
    watcher = msgspec.convert({"metadata": {}, "spec": {"template": {"spec": spec}}}, Workload)
    found = Installation("default", {"watcher": watcher}, [])

    async def check():
        denied, allowed = [finding async for finding in gangs.check(bare.api, found)]
        assert (denied.level, allowed.level) == ("warning", "ok")
        assert "may not list or watch podgroups.scheduling.run.ai" in denied.message
        return denied.fix

    await eventually(check)
