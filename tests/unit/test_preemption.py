import pytest

from gpuslice_core.model.entries import Offer, Victims, Waiting
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.model.pod import read_pod
from tests.support.builders import affinity, anti_affinity, container, holder, node, pod, team
from tests.support.desk import Desk, pod_object

DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "uid": "ds", "controller": True}]}


def urgent(name="urgent", **request):
    return pod(name, priority=100, **request)


def in_turn(desk, *manifests):
    """Each is a second younger than the last."""
    for manifest in manifests:
        desk.decide(after=1).add(manifest)
    return desk


def full_card(*sizes, **more):
    holders = (holder(f"h{i}", "n", 0, size, **more) for i, size in enumerate(sizes))
    return in_turn(Desk(node("n", [16])), *holders)


@pytest.mark.parametrize(
    ("sizes", "asked", "victims"),
    [
        ((5, 6, 5), 6, ["h1"]),
        ((12, 2, 2), 4, ["h1", "h2"]),
        ((4, 4, 4, 4), 8, ["h2", "h3"]),
        ((7, 5, 3, 1), 8, ["h1", "h2"]),
        ((8, 4, 4), 8, ["h0"]),
    ],
)
def test_the_least_charge_goes_and_then_the_youngest(sizes, asked, victims):
    assert sorted(full_card(*sizes).add(urgent(memory=f"{asked}Gi")).victims) == victims


def test_a_lower_priority_goes_before_a_smaller_charge():
    desk = Desk(node("n", [16, 16]), holder("big", "n", 0, 16, priority=1))
    desk.add(*(holder(f"small{i}", "n", 1, 4, priority=2) for i in range(4)))
    assert desk.add(urgent(memory="4Gi")).victims == ["big"]


def test_one_pod_on_several_cards_goes_before_several_pods_of_the_same_charge():
    desk = Desk(*(node(f"n{i}", [16] * 4) for i in range(10)))
    in_turn(desk, *(pod(f"a{i}", gpu=1) for i in range(30)), pod("pair", gpu=2))
    in_turn(desk, pod("four", gpu=4), *(pod(f"b{i}", gpu=1) for i in range(4)))
    assert desk.add(urgent(gpu=2)).victims == ["pair"]
    assert desk.add(urgent("next", gpu=4)).victims == ["pair", "four"]


def test_the_best_of_many_nodes_is_found():
    desk = Desk(*(node(f"n{i}", [16]) for i in range(100)))
    desk.add(*(holder(f"{x}{i}", f"n{i}", 0, 8) for i in range(100) if i != 70 for x in "ab"))
    desk.add(holder("x", "n70", 0, 11), holder("y", "n70", 0, 5))
    assert desk.add(urgent(memory="4Gi")).victims == ["y"]


def test_one_victim_serves_for_both_the_card_and_the_cpu():
    desk = Desk(node("n", [16, 16], cpu="4"), holder("both", "n", 0, 16, cpu=3))
    desk.add(holder("card", "n", 1, 12))
    assert desk.add(urgent(gpu=1, cpu=2)).victims == ["both"]


def test_a_pod_without_a_card_is_evicted_for_its_memory():
    desk = Desk(node("n", [16], memory="8Gi"))
    desk.add(pod("hog", nodeName="n", requests={"memory": "6Gi"}, schedulerName="other"))
    assert desk.add(urgent(memory="1Gi", requests={"memory": "4Gi"})).victims == ["hog"]


def test_victims_are_chosen_for_compute():
    desk = Desk(node("n", [16]), pod("busy", memory="1Gi", compute=80), pod("calm", memory="4Gi"))
    assert desk.add(urgent(memory="1Gi", compute=50)).victims == ["busy"]


def test_each_of_several_containers_gets_the_cheapest_card():
    desk = Desk(
        node("n", [16] * 3), *(holder(f"h{i}", "n", i, s) for i, s in enumerate((9, 16, 8)))
    )
    both = [container("x", memory="12Gi"), container("y", memory="12Gi")]
    assert sorted(desk.add(urgent(containers=both)).victims) == ["h0", "h2"]


def test_a_pod_that_is_only_in_the_way_is_evicted_too():
    port = [{"hostPort": 80}]
    desk = Desk(node("n", [16]), holder("port", "n", 0, 1, ports=port), holder("h", "n", 0, 1))
    desk.add(holder("foe", "n", 0, 1, labels={"x": "y"}))
    desk.add(urgent(memory="1Gi", ports=port, affinity=anti_affinity({"x": "y"})))
    assert sorted(desk.victims) == ["foe", "port"]


def test_a_pod_that_it_must_be_near_stays():
    desk = Desk(
        node("n", [16]), holder("db", "n", 0, 4, labels={"x": "y"}), holder("h", "n", 0, 12)
    )
    assert desk.add(urgent(memory="4Gi", affinity=affinity({"x": "y"}))).victims == ["h"]


@pytest.mark.parametrize(
    ("tenant", "more"),
    [
        ({"metadata": DAEMON}, {}),
        ({"priority": 100}, {}),
        ({}, {"preemptionPolicy": "Never"}),
        ({}, {"schedulerName": "gpuslice-kube"}),  # kube-scheduler has offered no node.
    ],
)
def test_nothing_is_evicted(tenant, more):
    assert full_card(16, **tenant).add(urgent(gpu=1, **more)).decide(after=2).victims == []


def test_a_terminating_pod_is_room_on_its_way_for_one_preemptor():
    desk = full_card(8, 8).terminate("h0").add(urgent("first", memory="8Gi"))
    assert desk.victims == []
    assert desk.reasons["first"].endswith("It waits on n for default/h0 to stop.")
    assert desk.add(urgent("second", memory="8Gi")).victims == ["h1"]


def test_each_replica_preempts_for_itself():
    desk = full_card(4, 4, 4, 4).add(*(urgent(f"u{i}", memory="4Gi") for i in range(3)))
    assert desk.decide(after=5).victims == ["h3", "h2", "h1"]
    assert sorted(desk.remove("h1").remove("h2").remove("h3").placed) == ["u0", "u1", "u2"]


def test_a_higher_preemptor_takes_over_the_room_that_is_on_its_way():
    desk = full_card(16).add(urgent(gpu=1)).terminate("h0").add(pod("higher", gpu=1, priority=200))
    assert list(desk.decide(after=1).remove("h0").placed) == ["higher"]
    assert desk.victims == ["h0"]


def test_a_victim_is_reprieved_if_another_pod_leaves_first():
    desk = full_card(4, 4, 4, 4).add(urgent(memory="8Gi")).remove("h0").decide(after=1)
    assert desk.node_info("n").nominations["urgent"].victims == ("h3",)


def test_a_departure_can_make_a_preemption_possible():
    desk = Desk(node("n", [16]), holder("low", "n", 0, 8), holder("high", "n", 0, 8, priority=200))
    assert desk.add(urgent(gpu=1)).victims == []
    assert desk.remove("high").decide(after=1).victims == ["low"]


def test_after_a_refusal_it_plans_without_all_pods_of_the_same_labels():
    desk = Desk(node("n", [16]), holder("other", "n", 0, 8))
    desk.add(*(holder(f"web{i}", "n", 0, 4, labels={"app": "web"}) for i in range(2)))
    (first,) = desk.add(urgent(memory="4Gi")).victims
    assert desk.refuse("urgent", first).victims == [first, "other"]


def test_a_refused_eviction_is_explained_and_tried_ever_more_rarely():
    desk = full_card(16).add(urgent(gpu=1)).refuse("urgent", "h0").decide(after=1)
    assert "may not: The disruption budget web needs" in desk.reasons["urgent"]
    tries = []
    while desk.now < 200:
        if len(desk.decide(after=1).victims) > len(tries) + 1:
            tries.append(desk.refuse("urgent", "h0").now)
    assert tries == [5, 13, 29, 61, 121, 181]


def test_a_dry_run_says_whom_once_and_keeps_no_room():
    desk = Desk(node("n", [16]), holder("h", "n", 0, 12), urgent(gpu=1), preemption="dry-run")
    desk.add(pod("small", memory="4Gi")).remove("small").decide(after=1).decide(after=1)
    assert desk.reasons["urgent"].endswith("With preemption on, it would evict default/h on n.")
    assert [plan.order.dry_run for plan in desk.plans if plan.order] == [True]


def borrowed_pool(cards=2, **more):
    desk = Desk(node("n", [16] * cards), team("owner", guarantee="16Gi"))
    return in_turn(
        desk, *(holder(f"b{i}", "n", i, 16, namespace="b", **more) for i in range(cards))
    )


def test_an_owner_takes_back_its_guarantee_and_no_more():
    desk = borrowed_pool().add(*(pod(f"o{i}", namespace="owner", gpu=1) for i in range(3)))
    assert desk.decide(after=5).victims == ["b1"]


def test_a_victims_workload_does_not_keep_the_room_from_the_owner():
    desk = borrowed_pool(1, priority=1000).add(pod("o", namespace="owner", gpu=1))
    desk.nominate("n", "b0", Nomination(State.VACATED, desk.node_info("n").bookings["b0"]))
    assert desk.remove("b0").node_of("o") == "n"


def test_a_guaranteed_pod_of_another_team_is_safe_from_any_priority():
    desk = borrowed_pool(1).add(team("b", guarantee="16Gi"))
    assert desk.add(urgent(namespace="owner", gpu=1)).victims == []
    assert desk.add(team("b")).decide(after=1).victims == ["b0"]


def test_a_team_evicts_a_borrower_before_its_own_guaranteed_pod():
    desk = Desk(node("n", [16, 16]), team("a", guarantee="32Gi"))
    desk.add(holder("own", "n", 0, 16, namespace="a"), holder("b", "n", 1, 16, priority=500))
    assert desk.add(urgent(namespace="a", gpu=1)).victims == ["b"]


def test_a_victim_that_would_be_guaranteed_with_the_others_gone_is_not_evicted():
    desk = Desk(node("x", [12]), node("n", [16]), team("a", guarantee="16Gi"))
    desk.add(team("b", guarantee="16Gi"), holder("first", "x", 0, 12, namespace="b"))
    in_turn(desk, holder("y", "n", 0, 8, namespace="b"), holder("z", "n", 0, 4, namespace="b"))
    assert desk.add(pod("o", namespace="a", memory="16Gi")).victims == []


def test_a_guarantee_does_not_evict_a_pod_without_a_card_of_the_same_priority():
    desk = Desk(node("n", [16], cpu="4"), team("a", guarantee="16Gi"), pod("db", cpu=4))
    assert desk.add(pod("o", namespace="a", gpu=1, cpu=1)).victims == []


def test_a_guarantee_of_one_model_evicts_only_there():
    desk = Desk(node("t", [16]), node("h", [80], model="H100"), team("a", guarantee="H100=1"))
    desk.add(holder("on-h100", "h", 0, 80), holder("on-t4", "t", 0, 16))
    assert desk.add(pod("o", namespace="a", gpu=1)).victims == ["on-h100"]


@pytest.mark.parametrize("broken", ["owner", "b"])
def test_a_budget_that_cannot_be_read_evicts_nobody(broken):
    desk = borrowed_pool().add(team(broken, guarantee="16"))
    assert desk.add(urgent(namespace="owner", gpu=1)).decide(after=2).victims == []


def test_preemptors_count_against_the_limit_while_their_victims_stop():
    desk = borrowed_pool(3).add(team("owner", limit="16Gi"))
    desk.add(*(urgent(f"o{i}", namespace="owner", gpu=1) for i in range(3)))
    assert desk.decide(after=2).victims == ["b2"]


@pytest.mark.parametrize(("guarantee", "nominated"), [("0", True), ("16Gi", False)])
def test_kube_schedulers_own_preemption_may_not_break_a_guarantee(guarantee, nominated):
    desk = borrowed_pool(1).add(team("b", guarantee=guarantee))
    theirs = read_pod(pod_object(urgent(gpu=1, schedulerName="gpuslice-kube")))
    offer = Offer(("n",), True, (Victims("n", ("b0",)),))
    desk.planner.set_pod("urgent", Waiting(theirs, offer=offer), 0)
    assert bool(desk.decide().node_info("n").nominations) == nominated


def replica(workload):
    return {"ownerReferences": [{"kind": "ReplicaSet", "uid": workload, "controller": True}]}


def pass_seconds(desk, seconds):
    for _ in range(seconds):
        desk.decide(after=1)
    return desk


def test_a_teammate_that_starts_while_the_victim_stops_does_not_take_the_guarantee():
    desk = Desk(node("n", [16]), node("small", [4]), team("a", guarantee="16Gi"))
    desk.add(holder("lent", "n", 0, 16, priority=10))
    in_turn(desk, pod("owner", namespace="a", memory="16Gi")).evict()
    in_turn(desk, pod("again", gpu=1, memory="16Gi", priority=10))
    pass_seconds(in_turn(desk, pod("late", namespace="a", memory="1Gi")), 3)
    pass_seconds(desk.remove("lent"), 3)
    assert (desk.node_of("owner"), desk.node_of("late"), desk.victims) == ("n", "small", ["lent"])


def test_two_preemptors_of_one_team_keep_their_standings():
    desk = Desk(node("n", [16]), node("m", [8]), team("a", guarantee="16Gi"))
    desk.add(holder("high", "n", 0, 16, priority=1000), holder("low", "m", 0, 8))
    for name, memory in (("guaranteed", "16Gi"), ("borrowed", "8Gi")):
        in_turn(desk, pod(name, namespace="a", memory=memory, priority=5)).evict()
    plans = len(desk.plans)
    assert (len(pass_seconds(desk, 10).plans), desk.victims) == (plans, ["high", "low"])


def test_after_a_refusal_in_midway_no_more_pods_go_in_vain():
    web = {"labels": {"app": "web"}}
    desk = full_card(8, 8, **web).add(urgent(gpu=1))
    desk.terminate("h0").refuse("urgent", "h1", midway=True)
    pass_seconds(desk.remove("h0").add(holder("h2", "n", 0, 8, **web)), 120)
    assert sorted(desk.victims) == ["h0", "h1"]
    assert "may not all at once: The disruption budget web" in desk.reasons["urgent"]
    assert len(desk.add(urgent("small", memory="8Gi")).victims) == 3


def test_after_the_loss_of_redis_a_pod_ahead_does_not_take_the_room_that_was_made():
    desk = Desk(node("n", [16]), holder("v1", "n", 0, 8), holder("v2", "n", 0, 8))
    desk.add(node("m", [16]), holder("spared", "m", 0, 16, priority=1))
    in_turn(desk, urgent("older", memory="8Gi", preemptionPolicy="Never"), urgent(gpu=1))
    pass_seconds(desk.evict().remove("v1").lose_redis(), 3).remove("v2")
    assert (desk.node_of("urgent"), sorted(desk.victims)) == ("n", ["v1", "v2"])


@pytest.mark.parametrize(("replaced", "victims"), [(False, []), (True, ["low"])])
def test_nobody_is_evicted_until_it_is_clear_whether_vacated_room_is_taken(replaced, victims):
    web = {"priority": 100, "metadata": replica("web")}
    desk = Desk(node("n", [16]), holder("old", "n", 0, 16, **web))
    desk.add(node("m", [16]), holder("low", "m", 0, 16)).terminate("old").add(urgent(gpu=1))
    desk.vacate("old").decide(after=1)
    if replaced:
        assert desk.add(pod("new", memory="16Gi", **web)).node_of("new") == "n"
    assert pass_seconds(desk, 6).victims == victims
    assert desk.node_of("urgent") == (None if replaced else "n")


def test_whether_a_pod_can_ever_fit_follows_the_daemonsets():
    desk = Desk(node("n", [16], cpu="8"), team("a", guarantee="16Gi"), holder("lent", "n", 0, 16))
    desk.add(pod("agent", nodeName="n", cpu=2, metadata=DAEMON))
    assert desk.add(pod("owner", namespace="a", gpu=1, cpu=7)).victims == []
    assert pass_seconds(desk.remove("agent"), 2).victims == ["lent"]


def test_a_guarantee_of_one_model_passes_nobody_in_the_queue_for_another():
    desk = Desk(node("t4", [16]), holder("last", "t4", 0, 16, priority=50))
    desk.add(node("h100", [80], model="H100"), holder("theirs", "h100", 0, 80, namespace="b"))
    desk.add(team("a", guarantee="H100=1"), team("b", guarantee="H100=1"))
    in_turn(desk, pod("first", gpu=1, priority=50), pod("second", namespace="a", gpu=1))
    pass_seconds(desk.remove("last"), 2)
    assert (list(desk.placed), desk.victims) == (["first"], [])
    assert desk.remove("first").node_of("second") == "t4"


def test_a_pod_takes_the_cards_of_its_guarantee_before_it_borrows_others():
    desk = Desk(node("t4", [16]), node("h100", [80], model="H100"), team("a", guarantee="H100=1"))
    desk.add(*(pod(name, namespace="a", memory="16Gi") for name in "abcdef"))
    assert [desk.node_of(name) for name in "abcdef"] == [*["h100"] * 5, "t4"]
    assert desk.placed["a"].booking.allowed == desk.placed["f"].booking.allowed


@pytest.mark.parametrize("policy", ["binpack", "spread", "pack"])
def test_containers_share_a_card_if_apart_they_would_pass_the_limit(policy):
    desk = Desk(node("n", [16, 16]), holder("x", "n", 0, 12), team("a", limit="8Gi"), policy=policy)
    desk.add(pod("p", namespace="a", memory="4Gi", initContainers=[container("i", memory="8Gi")]))
    assert desk.cards("p") == desk.cards("p", "i") == ["n-1"]


def test_a_team_whose_budget_cannot_be_read_does_not_preempt_through_kube_scheduler():
    desk = Desk(node("n", [16]), team("a", guarantee="16"), holder("low", "n", 0, 16))
    asking = read_pod(pod_object(urgent(namespace="a", gpu=1, schedulerName="gpuslice-kube")))
    offer = Offer(("n",), True, (Victims("n", ("low",)),))
    desk.planner.set_pod("urgent", Waiting(asking, offer=offer), 0)
    assert desk.decide().planner.snapshot.nominees == {}
