"""What the commands and the dashboard work out from a cache, which is fed from manifests here."""

import msgspec
import pytest
from msgspec.structs import replace

from gpuslice.cli import teams as teams_command
from gpuslice.dashboard.stalls import Overlooked
from gpuslice.survey import rollouts, tables
from gpuslice.survey.answer import Answer
from gpuslice.survey.cache import Cache
from gpuslice.survey.queue import QueueView
from gpuslice.survey.status import survey
from gpuslice.survey.teams import Report
from gpuslice_core.diagnosis.teams import team_views
from gpuslice_core.model.budget import read_namespace
from gpuslice_core.model.objects import NodeObject, Object
from tests.support.builders import gang, holder, node, owned_by, pod, team
from tests.support.desk import Desk, pod_object
from tests.unit.test_nominations import starved


async def cache_of(*manifests):
    cache, namespaces = Cache(), {}
    for each in manifests:
        if each["kind"] == "Node":
            await cache.nodes.apply([(msgspec.convert(each, NodeObject), False)])
        elif each["kind"] == "Pod":
            await cache.pods.apply([(pod_object(each), False)])
        else:
            namespaces[each["metadata"]["name"]] = read_namespace(msgspec.convert(each, Object))
    tables.replace(cache.snapshot(), "namespaces", namespaces)
    return cache


def queue_of(cache):
    return QueueView(cache.snapshot(), cache.waiting())


def teams_table(cache, capsys):
    view = queue_of(cache)
    teams_command.show(Report(team_views(view.snapshot, view.queue, view.standings), []))
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(
    "others",
    [[node("n", [16])], [node("n", [16, 16]), team("default", limit="16Gi")]],
    ids=["card", "limit"],
)
async def test_a_rollouts_deadlock_is_found_without_changing_the_cluster(others):
    old = holder("old", "n", 0, 12, metadata=owned_by("web-1"), labels={"pod-template-hash": "1"})
    new = pod("new", memory="12Gi", metadata=owned_by("web-2"), labels={"pod-template-hash": "2"})
    cache, answer = await cache_of(*others, old, new), Answer("default", "new", [], "")
    snapshot, before, (waiting,) = cache.snapshot(), survey(cache), cache.waiting()
    clock = snapshot.clock
    rollouts.add_deadlock(answer, snapshot, cache.bound(), waiting, "Deployment/web")
    assert "deadlocked: it needs the room of default/old" in answer.summary
    assert (snapshot.clock, snapshot.nodes["n"].bookings.keys()) == (clock, {"old"})
    assert survey(cache) == before


@pytest.mark.parametrize(
    "rivals",
    [
        [pod(f"r{i}", namespace="a", gpu=1, priority=9) for i in range(2)],
        gang("g", 2, namespace="a", memory="6Gi", priority=9),
    ],
    ids=["pods", "gang"],
)
@pytest.mark.parametrize(
    ("limit", "namespace", "ahead"), [("32Gi", "b", 2), ("24Gi", "b", 0), ("24Gi", "a", 2)]
)
async def test_pods_that_a_limit_holds_are_ahead_only_of_teammates_that_it_holds_too(
    rivals, limit, namespace, ahead
):
    full = holder("own", "n", 0, 16, namespace="a"), holder("other", "n", 1, 16)
    late = pod("late", namespace=namespace, gpu=1)
    view = queue_of(
        await cache_of(node("n", [16, 16]), team("a", limit=limit), *full, *rivals, late)
    )
    assert view.ahead_of(view.queue.get("late")) == ahead


async def test_teams_counts_a_pod_on_a_vanished_node_until_it_is_gone(capsys):
    ghost = holder("ghost", "lost", 0, 12, namespace="a")
    cache = await cache_of(node("n", [16]), team("a", limit="16Gi"), ghost)
    _, row, _, warning = teams_table(cache, capsys)
    assert row.split() == ["a", "all", "0", "12Gi", "0", "16Gi", "0", "1", "unknown", "12Gi"]
    assert "whose node has vanished" in warning
    cache.forget("ghost")
    assert teams_table(cache, capsys)[1].split()[3] == "0"


async def test_a_limit_on_other_cards_than_the_guarantee_has_a_row_to_itself(capsys):
    nodes = node("t", [16]), node("h", [80], model="H100")
    held = holder("y", "h", 0, 80, namespace="a"), pod("x", namespace="a", memory="4Gi")
    cache = await cache_of(*nodes, team("a", guarantee="H100=1", limit="200Gi"), *held)
    assert teams_table(cache, capsys) == [
        "TEAM  MODEL         GUARANTEE  USED    BORROWED  LIMIT  WAITING  WEIGHT  RUNS ON",
        "a     H100          1 card     1 card  0                1        1       H100 80Gi",
        "a     all but H100  0          0       0                1",
        "a     all                      80Gi              200Gi  1",
    ]


async def overlooked(signs, now, reasons, *manifests):
    cache = await cache_of(*manifests)
    told = (replace(each, reason=reasons[each.name]) for each in survey(cache).waiting)
    signs.note(queue_of(cache), {(each.namespace, each.name): each for each in told}, now)
    return signs.backlog.count, signs.backlog.since


@pytest.mark.parametrize(
    "before",
    [[], [node("n", [4])], [node("n", [16]), holder("h", "n", 0, 16)]],
    ids=["no node", "too small", "full"],
)
async def test_a_pod_that_fits_is_overlooked_for_as_long_as_the_allocator_is_silent(before):
    waiting = pod("p", memory="8Gi"), pod("huge", memory="99Gi")
    signs, reasons = Overlooked(), Desk(*before, *waiting).reasons
    assert await overlooked(signs, 1, reasons, *before, *waiting) == (0, 0)
    after = node("n", [16]), *waiting
    assert await overlooked(signs, 2, reasons, *after) == (1, 2)
    assert await overlooked(signs, 3, reasons, *after) == (1, 2)
    reasons["huge"] = Desk(node("larger", [80]), *waiting).reasons["huge"]
    assert await overlooked(signs, 4, reasons, *after) == (1, 4)


async def test_a_gang_is_overlooked_only_once_all_of_it_fits():
    members = gang("g", 2, gpu=1)
    cards, held = node("n", [16, 16]), [holder(f"h{i}", "n", i, 16) for i in range(2)]
    reasons = Desk(cards, *held, *members).reasons
    assert await overlooked(Overlooked(), 1, reasons, cards, held[0], *members) == (0, 0)
    assert await overlooked(Overlooked(), 1, reasons, cards, *members) == (1, 1)


async def test_a_pod_that_leaves_room_to_another_or_waits_for_its_limit_is_not_overlooked():
    cards, held = node("n", [16]), holder("h", "n", 0, 8)
    small = pod("small", memory="4Gi")
    reasons = starved().add(small).reasons
    assert "keeping room" in reasons["small"]
    assert await overlooked(Overlooked(), 1, reasons, cards, held, small) == (0, 0)

    # As a dashboard sees it that may not list namespaces.
    reasons = Desk(cards, held, team("default", limit="8Gi"), small).reasons
    assert await overlooked(Overlooked(), 1, reasons, cards, held, small) == (0, 0)


async def test_no_pod_is_overlooked_while_room_may_be_held_for_a_new_volume():
    cards, small = node("n", [16]), pod("small", memory="4Gi")
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    mounts = pod("mounts", gpu=1, schedulerName="gpuslice-kube", volumes=[claim])
    reasons = Desk(cards, holder("h", "n", 0, 16), small).reasons | {"mounts": ""}
    assert await overlooked(Overlooked(), 1, reasons, cards, small) == (1, 1)
    assert await overlooked(Overlooked(), 1, reasons, cards, small, mounts) == (0, 0)
