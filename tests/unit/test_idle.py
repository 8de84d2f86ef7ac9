"""From samples to the report, and what the planner makes of an idle pod."""

import json

import msgspec
import pytest

from gpuslice.agent import sampling
from gpuslice_core.metering.history import Sample
from gpuslice_core.metering.meter import Meter
from gpuslice_core.model.budget import Namespace
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.report import read_report
from tests.support.builders import gang, holder, node, pod, team
from tests.support.desk import Desk, pod_object

QUIET, BUSY = Sample(2048, 0), Sample(2048, 60)


class Bench:
    """One pod under a meter that polls every 2 s, and all that the meter writes."""

    def __init__(self, own="", namespace=""):
        self.meter, self.now, self.annotations = Meter(self, 2), 1_000_000, {}
        self.pod = pod_object(pod("p", annotations={"gpuslice.io/idle-after": own}))
        self.namespaces = {"default": Namespace(idle_after=namespace)}
        self.writes, self.events = 0, []

    async def send(self, method, path, body):
        if method == "PATCH":
            self.annotations, self.writes = body["metadata"]["annotations"], self.writes + 1
        else:
            self.events.append(body["reason"])

    async def run(self, sample, seconds):
        for _ in range(seconds // 2):
            self.now += 2
            found = msgspec.convert({"metadata": {"annotations": self.annotations}}, NodeObject)
            samples = {"p": {"card": sample() if callable(sample) else sample}}
            await self.meter.update(found, {"p": self.pod}, self.namespaces, samples, self.now)
        return read_report(self.annotations).used["p"]


@pytest.mark.parametrize(
    ("own", "namespace"), [("1h", ""), ("", "60m"), ("1d", "1h"), ("1h", "2h")]
)
async def test_a_pod_is_warned_and_then_forfeits_its_rank_until_it_works_again(own, namespace):
    bench = Bench(own, namespace)
    await bench.run(BUSY, 10)
    use = await bench.run(QUIET, 3200)
    assert (use.idle_since, use.forfeit, bench.events) == (1_000_010, False, [])
    assert ((await bench.run(QUIET, 390)).forfeit, bench.events) == (False, ["Idle"])
    assert (await bench.run(QUIET, 14)).forfeit
    use = await bench.run(BUSY, 2)
    assert (use.idle_since, use.forfeit) == (0, False)


async def test_a_pause_in_the_measurements_starts_the_idle_time_again():
    bench = Bench("10m")
    for interruption in (Sample(2048, None), Sample(4096, 0), "the agent hangs", "it restarts"):
        assert (await bench.run(QUIET, 620)).forfeit
        if interruption == "it restarts":
            bench.meter = Meter(bench, 2)
        bench.now += 60 * (interruption == "the agent hangs")
        use = await bench.run(interruption if isinstance(interruption, Sample) else QUIET, 2)
        assert (use.idle_since, use.forfeit) == (0, False)
    assert use.peak_mib == 4096


async def test_a_tiny_idle_after_causes_no_stream_of_writes():
    bench, ticks = Bench("1s"), iter(range(10**6))
    await bench.run(lambda: QUIET if next(ticks) % 4 else BUSY, 3600)
    assert (bench.writes <= 12, bench.events) == (True, [])


async def test_a_misspelt_time_is_named_once_and_means_never():
    bench = Bench("4 hours")
    assert not (await bench.run(QUIET, 1000)).forfeit
    assert bench.events == ["IdleAfterIgnored"]


async def test_a_pod_that_works_on_and_on_costs_one_write_an_hour():
    bench, jitter = Bench(), iter(range(10**6))
    await bench.run(lambda: Sample(2048 - next(jitter) % 50, 55 + next(jitter) % 10), 3 * 3600)
    assert bench.writes == 3


def test_work_that_cannot_be_traced_to_a_booking_leaves_the_cards_pods_unmeasured(monkeypatch):
    monkeypatch.setattr(sampling, "ids_of_process", {1: ["a"], 2: ["b"], 3: []}.get)
    running = {"status": {"phase": "Running"}}
    pods = {name: pod_object(holder(name, "n", 0, 4) | running) for name in "ab"}

    def computes(work):
        return [own["n-0"].compute for own in sampling.sample(pods, {}, work).values()]

    assert computes({"n-0": {1: 30}}) == [30, 0]
    assert computes({"n-0": {1: 30, 3: 5}}) == computes({"n-0": {1: 30, 4: 5}}) == [30, None]
    assert computes({}) == [None, None]


def with_idle(manifest, *uids, **status):
    report = {"used": {uid: {"since": 0, "forfeit": True} for uid in uids}}
    manifest["metadata"]["annotations"]["gpuslice.io/report"] = json.dumps(report)
    manifest["status"] |= status
    return manifest


def guaranteed_notebook():
    notebook = holder("notebook", "n", 0, 16, namespace="lab", priority=100)
    return Desk(team("lab", guarantee="16Gi"), node("n", [16]), notebook)


def test_an_idle_pod_stays_until_any_pod_needs_its_room_whatever_its_rank():
    desk = guaranteed_notebook().replace_node(with_idle(node("n", [16]), "notebook"))
    assert desk.decide(after=100).victims == []
    (victim,) = desk.add(pod("batch", gpu=1, priority=-5)).plans[-1].order.victims
    assert (victim.pod.name, victim.idle) == ("notebook", True)


def test_a_pod_that_works_again_has_its_rank_back_and_its_eviction_is_called_off():
    desk = guaranteed_notebook().replace_node(with_idle(node("n", [16]), "notebook"))
    desk.add(pod("batch", gpu=1)).replace_node(node("n", [16])).decide(after=1)
    assert desk.node_info("n").bookings["notebook"].priority == 100
    assert not any(each.victims for each in desk.node_info("n").nominations.values())


def test_an_idle_pod_goes_before_a_smaller_one_of_the_lowest_priority():
    desk = Desk(with_idle(node("n", [16]), "idle"), holder("low", "n", 0, 4, priority=-(2**31)))
    assert desk.add(holder("idle", "n", 0, 12), pod("new", memory="4Gi")).victims == ["idle"]


def test_a_gang_is_idle_only_when_all_its_members_are():
    desk = Desk(node("n", [16, 16]), *gang("train", 2, gpu=1)).add(pod("new", gpu=1))
    desk.replace_node(with_idle(node("n", [16, 16]), "train-0"))
    assert desk.decide(after=2).victims == []
    desk.replace_node(with_idle(node("n", [16, 16]), "train-0", "train-1"))
    assert sorted(desk.decide(after=2).victims) == ["train-0", "train-1"]


@pytest.mark.parametrize(
    "status",
    [
        {"allocatable": {"gpuslice.io/gpu": "0"}},
        {"conditions": [{"type": "Ready", "status": "Unknown"}]},
        {
            "conditions": [
                {"type": "Ready", "status": "True"},
                {"type": "gpuslice.io/Offering", "status": "False"},
            ]
        },
    ],
)
def test_the_report_of_an_agent_that_is_away_makes_no_pod_idle(status):
    desk = guaranteed_notebook().replace_node(with_idle(node("n", [16]), "notebook", **status))
    assert desk.node_info("n").bookings["notebook"].priority == 100
