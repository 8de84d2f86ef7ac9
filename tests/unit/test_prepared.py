import random

import pytest

from gpuslice_core.placement import planner, prepared
from tests.support.builders import container, holder, node, pod
from tests.support.desk import Desk


def idle(desk):
    list(desk.planner.prepare())
    return desk


def owned_by(owner):
    return {"ownerReferences": [{"kind": "ReplicaSet", "uid": owner, "controller": True}]}


@pytest.mark.parametrize("gib", [10, 9])
def test_a_pod_like_a_recent_one_takes_the_place_that_was_prepared(monkeypatch, gib):
    earlier = pod("a", memory="10Gi"), pod("b", memory="9Gi")
    desk = idle(Desk(node("n", [16] * 3), *earlier, policy="pack"))
    monkeypatch.setattr(planner, "place", None)
    desk.add(pod("c", memory=f"{gib}Gi"))
    assert desk.shares("c") == [("n-2", gib * 1024, 0)]
    assert desk.placed["c"].booking.pod == "default/c"


@pytest.mark.parametrize(
    ("meanwhile", "gib"),
    [([holder("h", "n", 1, 10)], 10), ([pod("h", memory="9Gi")], 10), ([], 17)],
    ids=["bound by another", "placed by us", "other needs"],
)
def test_a_prepared_place_is_not_used_once_it_may_be_wrong(meanwhile, gib):
    desk = idle(Desk(node("n", [16, 16]), pod("a", memory="10Gi"), policy="pack"))
    assert not desk.add(*meanwhile).add(pod("b", memory=f"{gib}Gi")).node_of("b")


def test_a_search_that_failed_is_not_repeated_after_every_pod(monkeypatch):
    desk = idle(Desk(node("n", [16]), pod("large", memory="10Gi")))
    tried = []
    monkeypatch.setattr(prepared, "place", lambda _, waiting, *rest: tried.append(waiting.uid))
    idle(desk.add(pod("small", memory="1Gi")))
    assert tried == ["small"]


def test_neither_is_a_long_one_that_succeeded(monkeypatch):
    nearly = node("nearly", [{"memoryMiB": 16_000 + i} for i in range(8)])
    nine = [container(f"c{i}", memory=f"{9000 + 10 * i}Mi") for i in range(9)]
    desk = idle(Desk(nearly, node("roomy", [81] * 2), pod("hard", containers=nine)))
    assert desk.node_of("hard") == "roomy"
    tried = []
    monkeypatch.setattr(prepared, "place", lambda _, waiting, *rest: tried.append(waiting.uid))
    idle(desk.add(pod("small", memory="1Gi")))
    assert tried == ["small"]


def test_preparing_changes_no_decision_whatever_happens_between_its_steps():
    chance, nodes = random.Random(5), [node(f"n{i}", [16, 24]) for i in range(6)]
    eager, plain = Desk(*nodes), Desk(*nodes)
    steps = iter(())
    for i in range(400):
        if plain.placed and chance.random() < 0.45:
            name = chance.choice(sorted(plain.placed))
            eager.remove(name), plain.remove(name)
        else:
            size, owner = chance.choice([2, 5, 9, 20]), owned_by(chance.choice("xy"))
            new = pod(f"p{i}", memory=f"{size}Gi", metadata=owner)
            eager.add(new), plain.add(new)
        assert eager.placed == plain.placed
        if chance.random() < 0.7:
            steps = eager.planner.prepare()
        for _ in range(chance.randrange(9)):
            next(steps, None)
