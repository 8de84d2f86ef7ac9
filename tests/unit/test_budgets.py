import pytest

from gpuslice_core.diagnosis.budgets import concerns
from gpuslice_core.diagnosis.teams import team_views
from gpuslice_core.errors import InputError
from gpuslice_core.model.budget import Figure, read_figures
from tests.support.builders import container, holder, node, pod, team
from tests.support.desk import Desk

GIB = 1024


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("320Gi", [Figure("", 320 * GIB)]),
        ("0", [Figure("")]),
        ("H100=8,A10=96Gi", [Figure("H100", cards=8), Figure("A10", 96 * GIB)]),
        (" Tesla T4 = 0.5 ,\n 1Ti, ", [Figure("Tesla T4", cards=0.5), Figure("", 1024 * GIB)]),
    ],
)
def test_figures_are_read(text, figures):
    assert list(read_figures(text).values()) == figures


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("320", "has no unit. Write 320Gi"),
        ("320GB", "not an amount of memory"),
        ("-4Gi", "not an amount of memory"),
        ("500m", "not an amount of memory"),
        ("H100=1e3", "not an amount of memory"),
        ("H100=", "not an amount of memory"),
        (",", "not an amount of memory"),
        ("=8", "not MODEL=AMOUNT"),
        ("H100=8 A10=2", "Separate figures with commas"),
        ("h100=1,H100=2", "two figures for 'H100'"),
        ("9" * 5000 + "Gi", "over 2000 characters"),
    ],
)
def test_a_figure_that_cannot_be_read_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_figures(text)


def pods(namespace, count, prefix="", **request):
    return [pod(f"{prefix or namespace}{i}", namespace=namespace, **request) for i in range(count)]


def running(desk, namespace):
    return sum(each.booking.namespace == namespace for each in desk.placed.values())


def test_a_limit_holds_pods_back_until_one_has_gone():
    desk = Desk(node("n", [16] * 4), team("a", limit="20Gi"), *pods("a", 7, memory="4Gi"))
    assert running(desk, "a") == 5
    assert "team a would pass its limit of 20Gi" in desk.reasons["a6"]
    assert not desk.node_info("n").nominations
    assert "a5" not in desk.terminate("a0").placed
    assert "a5" in desk.remove("a0").placed
    assert "a6" in desk.add(team("a", limit="24Gi")).placed


def test_a_limit_that_is_removed_lets_pods_go():
    desk = Desk(node("n", [16]), team("a", limit="0"), *pods("a", 1, memory="4Gi"))
    assert desk.reasons["a0"] == "The pod alone takes 4Gi, and the limit of team a is 0Gi."
    assert "a0" in desk.add(team("a")).placed


def test_room_under_a_limit_may_be_used_on_another_node_than_it_was_freed_on():
    desk = Desk(node("small", [8]), node("large", [40]), team("a", limit="16Gi"))
    desk.add(holder("h", "small", 0, 8, namespace="a"), pod("big", namespace="a", memory="16Gi"))
    assert desk.remove("h").node_of("big") == "large"


@pytest.mark.parametrize(
    ("request_", "charge"),
    [
        ({"memory": "2Gi", "compute": 50}, 8),
        ({"memory": "12Gi", "compute": 25}, 12),
        ({"gpu": 2}, 32),
        ({"memory": "2Gi", "initContainers": [container("init", memory="6Gi")]}, 6),
        ({"containers": [container("x", memory="3Gi"), container("y", memory="4Gi")]}, 7),
    ],
)
def test_a_charge_is_memory_or_compute_at_its_peak(request_, charge):
    for limit in (charge - 1, charge):
        desk = Desk(node("n", [16, 16]), team("a", limit=f"{limit}Gi"), *pods("a", 1, **request_))
        assert running(desk, "a") == (limit == charge)


def test_the_namespaces_of_a_team_share_the_sum_of_their_figures():
    spaces = team("x", "ml", limit="4Gi"), team("y", "ml", limit="8Gi"), team("z", "ml")
    desk = Desk(node("n", [16, 16]), *spaces, *pods("z", 5, memory="4Gi"))
    assert running(desk, "z") == 3
    assert running(desk.add(team("z")), "z") == 5


def test_a_limit_on_one_model_leaves_the_others_open_even_on_the_same_node():
    cards = [{"model": "NVIDIA H100"}, {"model": "NVIDIA H100"}, 16]
    desk = Desk(node("n", cards), team("a", limit="h100=1"), *pods("a", 3, gpu=1))
    assert sorted(desk.cards(name)[0] for name in desk.placed) == ["n-0", "n-2"]
    assert "limit" in desk.reasons["a2"]


def test_cards_count_as_cards_whatever_their_size_and_the_longest_name_decides():
    nodes = node("s", [40] * 2, model="A100-40"), node("l", [80], model="A100-80")
    desk = Desk(*nodes, node("t", [24] * 3, model="A10"), team("a", limit="A10=1,A100=2"))
    desk.add(*pods("a", 6, gpu=1))
    assert sorted(each.node for each in desk.placed.values()) == ["s", "s", "t"]


def test_pods_on_a_vanished_node_count_against_the_limit_since_it_may_return():
    desk = Desk(node("n", [16]), team("a", limit="T4=1"), *pods("a", 2, gpu=1))
    entry = desk.node_info("n").entry()
    entry.node = None
    desk.planner.set_node("n", entry)
    assert "a1" not in desk.add(node("m", [16])).placed


@pytest.mark.parametrize(
    ("a", "b", "shares"),
    [
        ({"limit": "1Ti"}, {}, (12, 12)),
        ({"weight": 3}, {}, (18, 6)),
        ({"guarantee": "48Gi"}, {"guarantee": "16Gi"}, (18, 6)),
        ({"guarantee": "64Gi", "weight": 1}, {"weight": 1}, (14, 10)),
        ({"weight": 0}, {}, (0, 24)),
    ],
)
def test_idle_cards_are_lent_by_weight(a, b, shares):
    desk = Desk(team("a", **a), team("b", **b), *pods("a", 30, gpu=1), *pods("b", 30, gpu=1))
    desk.add(node("n", [16] * 24))
    assert (running(desk, "a"), running(desk, "b")) == shares


def test_weights_hold_while_pods_come_and_go():
    desk = Desk(team("a", weight=3), team("b"), *pods("b", 60, gpu=1), *pods("a", 60, gpu=1))
    desk.add(node("n", [16] * 4), node("m", [16] * 4))
    for _ in range(40):
        desk.remove(next(iter(desk.placed))).decide(after=1)
        assert (running(desk, "a"), running(desk, "b")) == (6, 2)


def test_with_nothing_configured_the_oldest_pod_goes_first():
    desk = Desk(team("a"), team("b"), *pods("a", 4, gpu=1), *pods("b", 4, gpu=1))
    assert running(desk.add(node("n", [16] * 4)), "a") == 4


def test_a_guaranteed_pod_goes_ahead_of_any_priority():
    desk = Desk(team("a", guarantee="16Gi"), *pods("b", 2, gpu=1, priority=9), *pods("a", 2, gpu=1))
    assert sorted(desk.add(node("n", [16] * 2)).placed) == ["a0", "b0"]


def warnings(*manifests):
    return [each.message for each in concerns(Desk(*manifests).planner.snapshot)]


def test_guarantees_that_the_pool_cannot_meet_are_reported():
    pool = node("t", [16] * 2), node("h", [80] * 2, model="H100")
    assert warnings(*pool, team("a", guarantee="H100=2"), team("b", guarantee="32Gi")) == []
    (one,) = warnings(*pool, team("a", guarantee="H100=2"), team("b", guarantee="H100=1"))
    assert "add up to 240Gi of H100, and the pool has only 160Gi" in one
    (one,) = warnings(*pool, team("a", guarantee="H100=2"), team("b", guarantee="48Gi"))
    assert "add up to 208Gi, and the pool has only 192Gi" in one
    (one,) = warnings(node("t", [16], ready=False), team("a", guarantee="T4=1"))
    assert "has only 0Gi" in one


@pytest.mark.parametrize(
    ("budget", "warning"),
    [
        ({"guarantee": "8"}, "gpuslice.io/guarantee of the namespace a cannot be read. 8 has no"),
        ({"weight": "nan"}, "'nan' is not a number"),
        ({"guarantee": "H200=1"}, "names 'H200', and no card is one"),
        ({"limit": "4Gi"}, "uses 8Gi, which is over its limit of 4Gi"),
        ({"limit": "8Gi", "guarantee": "T4=1"}, "8Gi, is below its guarantee of 16Gi"),
    ],
)
def test_a_budget_that_is_amiss_is_reported(budget, warning):
    (one,) = warnings(node("n", [16]), team("a", **budget), holder("h", "n", 0, 8, namespace="a"))
    assert warning in one


def test_the_report_has_a_row_for_each_pool():
    desk = Desk(node("t", [16]), node("h", [80] * 2, model="H100"))
    desk.add(team("a", guarantee="H100=1", limit="200Gi"), *pods("a", 4, gpu=1))
    planner = desk.planner
    (view,) = team_views(planner.snapshot, planner.queue, planner.standings)
    rows = [
        (p.model, p.guarantee_mib, p.used_mib, p.borrowed_mib, p.limit_mib, p.waiting)
        for p in view.pools
    ]
    assert rows == [
        ("H100", 80 * GIB, 160 * GIB, 80 * GIB, None, 1),
        ("all but H100", 0, 16 * GIB, 16 * GIB, None, 1),
        ("all", None, 176 * GIB, None, 200 * GIB, 1),
    ]
    assert (view.used_mib, view.guaranteed_waiting) == ({"H100": 160 * GIB, "T4": 16 * GIB}, 0)


def test_a_gang_that_lacks_members_waits_in_the_pool_of_its_models():
    asks = {"gpuslice.io/gang-size": "4", "gpuslice.io/models": "H100"}
    members = pods("a", 2, gpu=1, annotations=asks, labels={"gpuslice.io/gang": "g"})
    desk = Desk(node("t", [16]), node("h", [80] * 4, model="H100"), team("a", guarantee="H100=4"))
    planner = desk.add(*members).planner
    (view,) = team_views(planner.snapshot, planner.queue, planner.standings)
    assert [(pool.model, pool.waiting) for pool in view.pools] == [("H100", 2)]
