"""Gangs on the pure core. tests/integration/test_gangs.py has the cases on a real cluster."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.gang import Succeeded
from gpuslice_core.model.nomination import State
from gpuslice_core.model.pod_groups import GROUP_APIS, Group
from gpuslice_core.scheduling.queue.standings import Standings
from tests.support.builders import (
    HOST,
    ZONE,
    affinity,
    anti_affinity,
    claim,
    gang,
    holder,
    member,
    mounts,
    node,
    pod,
    spread,
    team,
    volume,
)
from tests.support.desk import Desk


def pool(count, cards=2, zones=None, **more):
    return [
        node(f"n{i}", [16] * cards, labels={ZONE: zones[i]} if zones else {}, **more)
        for i in range(count)
    ]


def started(desk, name):
    return sorted(each for each in desk.placed if each.startswith(f"{name}-"))


def nodes_of(desk, name):
    return sorted(desk.node_of(each) for each in started(desk, name))


def nominated(desk):
    return dict(desk.planner.snapshot.nominees)


def pass_seconds(desk, seconds):
    for _ in range(seconds):
        desk.decide(after=1)
    return desk


def finish_evictions(desk):
    desk.evict()
    for name in desk.victims:
        if any(name in info.bookings for info in desk.planner.snapshot.nodes.values()):
            desk.remove(name)
    return desk


# Starting


@pytest.mark.parametrize("policy", ["pack", "binpack", "spread"])
def test_of_two_gangs_that_arrive_interleaved_one_starts_in_one_plan(policy):
    desk = Desk(*pool(4), policy=policy)
    for pair in zip(gang("a", 3, gpu=2), gang("b", 3, gpu=2), strict=True):
        desk.add(pair[0]).add(pair[1])
    assert [sorted(p.uids) for p in desk.plans if p.placements] == [["a-0", "a-1", "a-2"]]
    assert pass_seconds(desk, 2).reasons["b-0"] == (
        "Its gang b needs room for 3 pods to start. There is room for 1 of its 3 pods like b-0."
    )
    assert started(desk.remove("a-0"), "b") == []
    assert len(started(desk.remove("a-1"), "b")) == 3


def test_an_incomplete_gang_holds_blocks_and_evicts_nothing():
    desk = Desk(*pool(2), holder("low", "n0", 0, 16))
    desk.add(*gang("a", 4, gpu=1, priority=10)[:3]).add(pod("later", gpu=2))
    assert desk.reasons["a-2"] == "Its gang a is incomplete: 3 of 4 pods exist."
    assert (list(desk.placed), nominated(desk), desk.victims) == (["later"], {}, [])


def test_members_of_different_shapes_start_together_and_the_pickiest_chooses_first():
    desk = Desk(node("small", [16]), node("large", [40], cpu="4"))
    desk.add(member("a-launcher", "a", 3, cpu=4), member("a-any", "a", 3, memory="8Gi"))
    assert desk.placed == {}
    desk.add(member("a-big", "a", 3, memory="36Gi", cpu=1))
    assert [desk.node_of(f"a-{n}") for n in ("launcher", "any", "big")] == ["small"] * 2 + ["large"]


def test_members_beyond_the_size_start_singly():
    desk = Desk(*pool(3, cards=1)).add(*(member(f"a-{i}", "a", 2, gpu=1) for i in range(4)))
    assert [len(plan.placements) for plan in desk.plans if plan.placements] == [2, 1]
    assert pass_seconds(desk, 2).reasons["a-3"].startswith("0/3 nodes are available")


def test_members_see_each_other_in_rules_about_pods():
    own = {"labels": {"app": "a"}, "memory": "1Gi"}
    apart = Desk(*pool(3)).add(*gang("a", 3, affinity=anti_affinity({"app": "a"}), **own))
    assert nodes_of(apart, "a") == ["n0", "n1", "n2"]
    even = Desk(*pool(2, zones="xy"))
    even.add(*gang("a", 4, topologySpreadConstraints=[spread({"app": "a"})], **own))
    assert nodes_of(even, "a") == ["n0", "n0", "n1", "n1"]
    near = Desk(*pool(2)).add(
        member("a-worker", "a", 2, gpu=2, affinity=affinity({"role": "launcher"})),
        member("a-launcher", "a", 2, cpu=1, labels={"role": "launcher"}),
    )
    assert len(set(nodes_of(near, "a"))) == 1


@pytest.mark.parametrize("must_evict", [False, True])
def test_members_that_must_be_near_each_other_begin_where_all_have_room(must_evict):
    desk = Desk(node("small", [16]), node("large", [16] * 4))
    desk.add(*[pod("low", gpu=4)] * must_evict)
    desk.add(*gang("a", 3, gpu=1, priority=1, labels={"app": "a"}, affinity=affinity({"app": "a"})))
    assert nodes_of(finish_evictions(desk), "a") == ["large"] * 3


def test_a_gang_that_counting_would_admit_is_told_where_it_got_stuck():
    own = {"labels": {"app": "a"}, "memory": "1Gi", "affinity": anti_affinity({"app": "a"})}
    desk = Desk(*pool(2)).add(*gang("a", 3, **own))
    assert desk.placed == {}
    assert "With 2 of them placed, for a-2: 0/2 nodes are available: 2 ruled" in desk.reasons["a-0"]
    assert len(started(pass_seconds(desk.add(node("n2", [16])), 1), "a")) == 3


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"gpu": 2}, "even empty. There is room for 2 of its 3 pods like a-0."),
        ({"memory": "20Gi"}, "even empty. For a-0: Container 'main' asks for 20Gi, and no card"),
    ],
)
def test_a_gang_that_can_never_fit_says_so_and_keeps_no_room(asked, reason):
    desk = Desk(*pool(2), holder("x", "n0", 0, 8)).add(*gang("a", 3, priority=1, **asked))
    assert reason in desk.reasons["a-1"]
    assert (nominated(desk), desk.victims) == ({}, [])


def test_members_that_differ_only_in_priority_are_counted_together():
    desk = Desk(*pool(1, cards=1), *(member(f"a-{p}", "a", 2, gpu=1, priority=p) for p in (0, 1)))
    assert "even empty. There is room for 1 of its 2 pods like a-1." in desk.reasons["a-0"]


def test_among_equal_places_a_gang_takes_the_fewest_nodes_and_zones():
    desk = Desk(*pool(5, cards=4, zones="xyzyz")).add(*gang("a", 8, gpu=1))
    assert nodes_of(desk, "a") in (["n1"] * 4 + ["n3"] * 4, ["n2"] * 4 + ["n4"] * 4)


# Topology


def test_a_gang_takes_the_fullest_domain_that_holds_it_and_no_node_without_the_label():
    desk = Desk(node("bare", [16] * 8), *pool(6, zones="xyyyzz"))
    assert nodes_of(desk.add(*gang("a", 2, gpu=2, topology=ZONE)), "a") == ["n4", "n5"]
    desk.add(*gang("b", 4, gpu=2, topology=ZONE))
    assert "room in one 'topology.kubernetes.io/zone' for 3 of its 4" in desk.reasons["b-0"]


def test_a_gang_is_told_that_no_node_has_its_label_and_not_that_they_are_full():
    desk = Desk(*pool(2, cards=1), holder("h", "n0", 0, 16))
    desk.add(*gang("a", 2, gpu=1, topology="zone"))
    assert desk.reasons["a-0"].endswith("even empty. No node has the label 'zone'.")


def test_a_gang_finds_its_domain_behind_hundreds_that_other_pods_keep_it_from():
    ports, own = [{"containerPort": 80, "hostPort": 80}], {"memory": "4Gi", "topology": HOST}
    desk = Desk(*pool(280), *(holder(f"h{i}", f"n{i}", 0, 8, ports=ports) for i in range(279)))
    desk.add(member("a-0", "a", 2, ports=ports, **own), member("a-1", "a", 2, **own))
    assert nodes_of(desk, "a") == ["n279"] * 2


def test_replacements_and_members_beyond_the_size_stay_in_the_domain():
    desk = Desk(*pool(3, zones="xyy")).add(*gang("a", 2, gpu=2, topology=ZONE))
    desk.add(member("a-more", "a", 2, gpu=2, topology=ZONE))
    assert "1 with another 'topology.kubernetes.io/zone' than its gang" in desk.reasons["a-more"]
    lost = desk.node_of("a-0")
    assert desk.remove("a-0").node_of("a-more") == lost


# Who counts


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"size": 3}, "its size: a-0 says 2, and a-1 says 3."),
        ({"size": 2, "topology": "rack"}, "its topology: a-0 says none, and a-1 says 'rack'."),
    ],
)
def test_members_that_disagree_are_told(other, said):
    desk = Desk(*pool(2)).add(member("a-0", "a", 2, gpu=1), member("a-1", "a", gpu=1, **other))
    assert desk.reasons["a-1"] == f"The members of gang a disagree about {said}"
    assert desk.placed == {}


def test_the_pods_of_a_job_that_is_created_again_never_count_with_the_old_ones():
    desk = Desk(*pool(3)).add(*gang("a", 2, gpu=1, owner="old"))
    desk.terminate("a-0").add(member("new-0", "a", 2, gpu=1, owner="new"))
    assert "waits for the pods of an earlier Job a to be deleted" in desk.reasons["new-0"]
    assert "1 of 2 pods exist" in pass_seconds(desk.terminate("a-1"), 2).reasons["new-0"]
    assert len(started(desk.add(member("new-1", "a", 2, gpu=1, owner="new")), "new")) == 2


@pytest.mark.parametrize("owners", [(None, None), ("old", "new")])
def test_a_run_that_has_succeeded_does_not_count_for_the_next_of_its_name(owners):
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=1, owner=owners[0])).succeed("a-0").succeed("a-1")
    desk.add(member("next", "a", 2, gpu=1, owner=owners[1]))
    assert "1 of 2 pods exist" in desk.reasons["next"]


def test_the_last_wave_of_a_job_starts_although_it_is_smaller_than_the_gang():
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=1, owner="job")).succeed("a-0").succeed("a-1")
    assert desk.add(member("a-2", "a", 2, gpu=1, owner="job")).node_of("a-2")


def test_a_member_of_another_scheduler_counts_but_does_not_start_the_gang():
    launcher = member("a-launcher", "a", 3, nodeName="n0", schedulerName="default-scheduler")
    desk = Desk(*pool(1), holder("x", "n0", 0, 16), launcher).add(pod("older", gpu=2))
    desk.add(*gang("a", 3, gpu=1)[:2])
    assert pass_seconds(desk.decide(after=400), 2).victims == []
    assert list(desk.remove("x").placed) == ["older"]
    assert len(started(desk.remove("older"), "a")) == 2


# Losing a member


def test_a_replacement_starts_alone_and_before_all_others():
    desk = Desk(*pool(3), preemption="off").add(*gang("a", 3, gpu=2, owner="job"))
    desk.planner.set_node(desk.node_of("a-0"), None)
    desk.add(pod("older", gpu=2, priority=10), member("a-again", "a", 3, gpu=2, owner="job"))
    assert desk.succeed("a-1").node_of("a-again")
    assert not desk.node_of("older")


def test_the_room_of_a_lost_member_is_kept_for_its_replacement():
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=2)).add(pod("other", gpu=1)).decide(after=1)
    pass_seconds(desk.vacate("a-0"), 60)
    assert "keeping room for the replacement of default/a-0" in desk.reasons["other"]
    assert desk.add(member("a-again", "a", 2, gpu=2)).node_of("a-again")
    assert all(desk.node_info(name).nominations.keys() <= {"other"} for name in ("n0", "n1"))


@pytest.mark.parametrize("replacement", ["never comes", "finds no room"])
def test_a_gang_that_stays_half_bound_is_evicted_whole(replacement):
    desk = Desk(*pool(3), gang_timeout=60).add(*gang("a", 3, gpu=2)).decide(after=1)
    desk.planner.set_node(desk.node_of("a-0"), None)
    if replacement == "finds no room":
        desk.add(member("a-again", "a", 3, gpu=2))
    assert pass_seconds(desk, 59).victims == []
    assert pass_seconds(desk, 3).victims == ["a-1", "a-2"]
    order = next(plan.order for plan in desk.plans if plan.order)
    assert order.notice(order.victims[0]).endswith("has run only 2 of its 3 pods for 60 s.")
    assert len(pass_seconds(desk, 30).victims) == 4  # The binder has not acted.
    assert len(pass_seconds(desk.evict(), 90).victims) == 4


def test_being_reserved_again_and_again_does_not_put_the_timeout_off():
    desk = Desk(*pool(2), gang_timeout=60).add(*gang("a", 2, gpu=2))
    for _ in range(4):
        assert pass_seconds(desk.release("a-0"), 14).node_of("a-0")
    assert desk.victims == []
    assert pass_seconds(desk.release("a-0"), 7).victims == ["a-1"]


def test_an_order_that_a_refused_members_next_try_withdrew_is_given_again_at_once():
    """Both come every 30 s, so waiting for the next could lose each in turn."""
    desk = Desk(*pool(2), gang_timeout=9).add(*gang("a", 2, gpu=2))
    desk.release("a-1").decide(after=1)
    # The order and the next try fall into one cycle, and no review sees the gang whole.
    assert (desk.decide(after=9).victims, desk.node_of("a-1")) == (["a-0"], "n1")
    assert desk.release("a-1").decide(after=1).victims == ["a-0"] * 2
    assert pass_seconds(desk, 5).victims == ["a-0"] * 2


def test_a_later_loss_has_a_whole_timeout_of_its_own():
    desk = Desk(*pool(2), gang_timeout=60).add(*gang("a", 2, gpu=2)).decide(after=1)
    pass_seconds(desk.remove("a-0"), 50).add(member("a-again", "a", 2, gpu=2)).decide(after=1)
    assert pass_seconds(desk.remove("a-1"), 50).victims == []


@pytest.mark.parametrize("case", ["succeeded", "deleted", "new leader", "stopping", "no timeout"])
def test_a_short_gang_is_left_alone_when(case):
    desk = Desk(*pool(2), gang_timeout=0 if case == "no timeout" else 300)
    desk.add(*gang("a", 2, gpu=2, owner="job")).decide(after=1)
    {"stopping": desk.terminate, "no timeout": desk.remove}.get(case, desk.succeed)("a-0")
    if case in ("deleted", "new leader"):
        desk.planner.set_records("succeeded", {"a-0": None})
    if case == "new leader":
        desk.lose_redis()
    for _ in range(4):
        assert desk.decide(after=200).victims == []


def test_a_loss_counts_although_no_review_has_seen_the_gang_whole():
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=2)).remove("a-0")
    host = desk.node_info(desk.node_of("a-1"))
    bound = replace(host.bookings["a-1"], started=1)
    desk.planner.set_node(host.name, NodeEntry(host.node, {"a-1": bound}))
    assert desk.decide(after=1).decide(after=300).victims == ["a-1"]


def test_the_last_of_more_bare_members_than_the_size_may_finish():
    desk = Desk(*pool(2)).add(*(member(f"a-{i}", "a", 2, gpu=1) for i in range(3)))
    desk.decide(after=1).succeed("a-0").decide(after=1).succeed("a-1")
    assert desk.decide(after=1).decide(after=400).victims == []


def test_a_success_that_is_forgotten_is_no_loss():
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=2, owner="job")).decide(after=1).succeed("a-0")
    others = {f"other-{i}": Succeeded("another gang") for i in range(10_000)}
    desk.decide(after=1).planner.set_records("succeeded", others)
    desk.planner.set_records("succeeded", {"a-0": None})
    desk.planner.set_records("succeeded", dict.fromkeys(others))
    assert desk.decide(after=1).decide(after=400).victims == []


def test_a_gang_that_loses_a_member_to_another_schedulers_preemption_goes_at_once():
    desk = Desk(*pool(2)).add(*gang("a", 2, gpu=2))
    host = desk.node_info(desk.node_of("a-0"))
    victim = replace(host.bookings["a-0"], terminating=True, preempted=True)
    desk.planner.set_node(host.name, NodeEntry(host.node, {"a-0": victim}))
    assert desk.decide(after=1).victims == ["a-1"]


# Budgets


def test_a_gang_counts_whole_against_its_teams_limit():
    desk = Desk(*pool(4), team("a", limit="64Gi")).add(pod("own", namespace="a", gpu=1))
    desk.add(*gang("g", 4, namespace="a", gpu=1))
    assert desk.reasons["g-0"] == "Its gang g would take team a past its limit of 64Gi."
    assert nominated(desk) == {}
    assert len(started(desk.remove("own"), "g")) == 4


def test_a_gang_takes_small_cards_if_a_large_one_would_use_up_its_limit():
    desk = Desk(node("large", [40], model="A100"), node("small", [16] * 4), team("a", limit="64Gi"))
    assert nodes_of(desk.add(*gang("g", 4, namespace="a", gpu=1)), "g") == ["small"] * 4


def test_a_gang_spills_over_to_another_model_where_the_limit_of_one_ends():
    desk = Desk(node("h", [16] * 4, model="H100"), node("t", [24] * 2), team("a", limit="H100=2"))
    assert nodes_of(desk.add(*gang("g", 4, namespace="a", gpu=1)), "g") == ["h", "h", "t", "t"]


@pytest.mark.parametrize(("guarantee", "victims"), [("48Gi", 0), ("64Gi", 4)])
def test_a_gang_is_guaranteed_only_if_all_of_it_fits_the_guarantee(guarantee, victims):
    desk = Desk(*pool(2), team("a", guarantee=guarantee), team("b"))
    desk.add(*(pod(f"b-{i}", namespace="b", gpu=1) for i in range(4)))
    assert len(desk.add(*gang("g", 4, namespace="a", gpu=1)).victims) == victims


def test_a_gang_that_the_cards_of_its_guarantee_can_never_hold_waits_for_others():
    desk = Desk(node("h", [16], model="H100"), node("t", [16] * 2), team("a", guarantee="H100=2"))
    desk.add(*(pod(f"s{i}", gpu=1) for i in range(3))).add(*gang("g", 2, namespace="a", gpu=1))
    assert (desk.victims, sorted(nominated(desk))) == ([], ["g-0", "g-1"])


def test_a_gang_far_from_its_limit_is_not_tried_again_whenever_a_teammate_starts():
    desk = Desk(*pool(2), team("a", limit="128Gi"), holder("x", "n0", 0, 16))
    desk.add(*gang("g", 2, namespace="a", gpu=2))
    group = desk.planner.queue.group_of("g-0")
    before = desk.planner.standings.outlook(group)
    assert desk.add(pod("own", namespace="a", gpu=1)).node_of("own")
    assert desk.planner.standings.outlook(group) == before


def test_a_running_gang_that_passes_the_guarantee_is_borrowed_as_a_whole():
    desk = Desk(*pool(2), team("a", guarantee="48Gi"), team("b", guarantee="16Gi"))
    desk.add(*gang("g", 4, namespace="a", gpu=1)).add(pod("owner", namespace="b", gpu=1))
    assert sorted(desk.victims) == ["g-0", "g-1", "g-2", "g-3"]
    assert finish_evictions(desk).node_of("owner")


def test_all_of_a_gang_counts_ahead_of_a_teammate_that_its_highest_member_outranks():
    desk = Desk(*pool(3, cards=1), team("a", guarantee="32Gi"), pod("other", gpu=1, priority=7))
    desk.add(*(member(f"g-{p}", "g", 2, namespace="a", gpu=1, priority=p) for p in (0, 9)))
    assert desk.add(pod("between", namespace="a", gpu=1, priority=5)).victims == []


def test_a_running_gang_keeps_the_priority_of_a_member_without_a_card():
    desk = Desk(*pool(2, cards=1), team("a", guarantee="16Gi"), team("b", guarantee="16Gi"))
    desk.add(pod("between", namespace="a", gpu=1, priority=5))
    desk.add(member("g-launcher", "g", 2, namespace="a", cpu=1, priority=9))
    desk.add(member("g-worker", "g", 2, namespace="a", gpu=1))
    assert desk.add(pod("owner", namespace="b", gpu=1)).victims == ["between"]


def test_a_gang_gets_its_guarantee_once_its_claim_is_bound():
    desk = Desk(*pool(1), team("a", guarantee="32Gi"), pod("borrower", gpu=2), volume("disk"))
    assert desk.add(*gang("g", 2, namespace="a", gpu=1, volumes=mounts("data"))).victims == []
    assert desk.add(claim("data", "disk", namespace="a", bound=True)).victims == ["borrower"]


def test_a_gang_gets_its_guarantee_once_its_volume_is_known():
    desk = Desk(*pool(1), team("a", guarantee="32Gi"), pod("borrower", gpu=2))
    desk.add(claim("data", "disk", namespace="a", bound=True))
    assert desk.add(*gang("g", 2, namespace="a", gpu=1, volumes=mounts("data"))).victims == []
    assert desk.add(volume("disk")).victims == ["borrower"]


def test_an_incomplete_gang_takes_no_guarantee_from_its_teammates():
    desk = Desk(*pool(1), team("a", guarantee="32Gi"), team("b", guarantee="32Gi"))
    desk.add(pod("own", namespace="a", gpu=2), *gang("g", 3, namespace="a", gpu=1, priority=9)[:2])
    assert pass_seconds(desk.add(pod("rival", namespace="b", gpu=1)), 2).victims == []


def test_the_replacement_in_a_guaranteed_gang_is_guaranteed_before_younger_teammates():
    desk = Desk(*pool(3, cards=1), team("a", guarantee="32Gi"))
    desk.add(*gang("g", 2, namespace="a", gpu=1)).decide(after=1)
    desk.add(pod("younger", namespace="a", gpu=1)).planner.set_node(desk.node_of("g-0"), None)
    assert desk.add(member("g-again", "g", 2, namespace="a", gpu=1)).victims == ["younger"]


# Preemption


def test_a_single_pod_goes_before_a_gang_however_many_nodes_the_gang_is_on():
    desk = Desk(*pool(81)).add(pod("single", gpu=2)).decide(after=1).add(*gang("g", 160, gpu=1))
    assert desk.add(pod("urgent", gpu=1, priority=1)).victims == ["single"]
    assert len(desk.add(pod("next", gpu=2, priority=1)).victims) == 161


def test_gangs_with_one_high_member_do_not_hide_the_pod_that_may_be_evicted():
    desk = Desk(*pool(66, cards=1)).add(member("g-launcher", "g", 66, cpu=1, priority=9))
    desk.add(*gang("g", 66, gpu=1)[:65], pod("single", gpu=1, priority=1))
    assert desk.add(pod("urgent", gpu=1, priority=5)).victims == ["single"]


def test_a_member_beyond_the_size_goes_alone():
    desk = Desk(*pool(3, cards=1)).add(*gang("g", 2, gpu=1)).decide(after=1)
    desk.add(member("g-more", "g", 2, gpu=1)).add(pod("urgent", gpu=1, priority=1))
    assert pass_seconds(finish_evictions(desk), 400).victims == ["g-more"]


@pytest.mark.parametrize("size", [1, 2])
def test_the_room_of_an_evicted_gang_is_on_its_way_before_its_members_are_marked(size):
    desk = Desk(*pool(4, cards=1)).add(pod("single", gpu=1), *gang("g", 3, gpu=1))
    first = pod("first", gpu=1, priority=5, nodeSelector={HOST: desk.node_of("g-0")})
    desk.add(first, *gang("next", size, gpu=1, priority=5))
    assert sorted(pass_seconds(desk, 2).victims) == ["g-0", "g-1", "g-2"]
    assert len(started(finish_evictions(desk), "next")) == size


def test_one_protected_member_spares_the_gang():
    desk = Desk(*pool(2)).add(*gang("g", 2, gpu=2)).add(pod("urgent", gpu=2, priority=1))
    far = next(
        name for name in started(desk, "g") if desk.node_of(name) != nominated(desk)["urgent"]
    )
    assert len(desk.refuse("urgent", far).decide(after=1).victims) == 2
    assert "but may not: The disruption budget" in desk.decide(after=1).reasons["urgent"]


def test_a_gang_evicts_only_if_all_of_it_then_fits():
    desk = Desk(*pool(3)).add(pod("low", gpu=2), *gang("kept", 2, gpu=2, priority=5))
    assert pass_seconds(desk.add(*gang("g", 2, gpu=2, priority=5)), 2).victims == []


def test_a_gang_takes_the_least_harmful_victims_of_all_nodes_and_nothing_slips_in():
    desk = Desk(*pool(3))
    for i, priority in enumerate([0, 3, 1, 4, 2, 0]):
        desk.add(holder(f"h{i}", f"n{i // 2}", i % 2, 16, priority=priority))
    desk.add(*gang("g", 3, gpu=1, priority=5))
    assert sorted(desk.victims) == ["h0", "h2", "h5"]
    desk.evict().remove("h0").add(pod("peer", gpu=1, priority=5, preemptionPolicy="Never"))
    assert pass_seconds(desk, 3).placed == {}
    assert desk.reasons["g-0"].endswith(
        "It waits on n1 and n2 for default/h2 and default/h5 to stop."
    )
    assert list(finish_evictions(desk).placed) == ["g-0", "g-1", "g-2"]
    assert len(desk.victims) == 3


def test_a_gang_spares_a_borrower_that_its_other_victims_leave_guaranteed():
    desk = Desk(*pool(3, cards=1), team("a", guarantee="32Gi"), team("b", guarantee="8Gi"))
    desk.add(holder("large", "n0", 0, 16, namespace="b")).decide(after=1)
    desk.add(holder("small", "n1", 0, 8, namespace="b"), holder("last", "n2", 0, 16, priority=1))
    assert sorted(desk.add(*gang("g", 2, namespace="a", gpu=1)).victims) == ["large", "last"]


def test_a_gang_takes_no_other_victim_beside_one_that_was_refused_in_midway():
    web = (holder(f"web-{i}", f"n{i}", 0, 16, labels={"app": "web"}) for i in range(2))
    desk = Desk(*pool(3, cards=1), *web, holder("far", "n2", 0, 16, namespace="b", priority=1))
    desk.add(*gang("g", 2, gpu=1, priority=5)).refuse("g-0", "web-1", midway=True).plans.clear()
    assert sorted(name[:3] for name in pass_seconds(desk, 10).victims) == ["far", "web"]


def test_the_victims_of_a_large_gang_are_not_all_judged_again_for_each_member(monkeypatch):
    judged, judge = [], Standings.guaranteed_without_each_other
    monkeypatch.setattr(
        Standings,
        "guaranteed_without_each_other",
        lambda self, units: judged.extend(units) or judge(self, units),
    )
    desk = Desk(*pool(4, cards=8), team("a", guarantee="512Gi"))
    desk.add(*(holder(f"h{i}", f"n{i // 8}", i % 8, 16) for i in range(32)))
    assert len(desk.add(*gang("g", 32, namespace="a", gpu=1)).victims) == 32
    assert len(judged) <= 2 * 32


def test_a_victim_is_spared_when_a_later_one_frees_room_enough():
    desk = Desk(*pool(3)).add(pod("cheap", gpu=2), *gang("big", 2, gpu=2))
    assert sorted(desk.add(*gang("g", 2, gpu=2, priority=1)).victims) == ["big-0", "big-1"]


def test_a_gang_preempts_in_the_domain_where_least_is_lost():
    desk = Desk(*pool(4, cards=1, zones="xxyy"))
    for i, priority in enumerate([0, 3, 1, 2]):
        desk.add(holder(f"h{i}", f"n{i}", 0, 16, priority=priority))
    assert sorted(desk.add(*gang("g", 2, gpu=1, priority=5, topology=ZONE)).victims) == ["h2", "h3"]


def test_a_gang_gets_its_guarantee_behind_many_domains_with_too_few_borrowers():
    desk = Desk(*pool(20), team("a", guarantee="32Gi"), team("c", guarantee="320Gi"))
    desk.add(*(holder(f"kept-{i}", f"n{i}", 0, 16, namespace="c") for i in range(19)))
    desk.add(*(holder(f"cheap-{i}", f"n{i}", 1, 16) for i in range(19)))
    desk.add(pod("costly", gpu=2, priority=1))
    assert desk.add(*gang("g", 2, gpu=1, namespace="a", topology=HOST)).victims == ["costly"]


def test_a_preempting_gang_keeps_its_room_through_a_loss_of_redis():
    desk = Desk(*pool(3, cards=1)).add(*(pod(f"low-{i}", gpu=1) for i in range(3)))
    desk.add(*gang("g", 2, gpu=1, priority=1)).evict()
    before = sorted(nominated(desk).values())
    assert sorted(nominated(pass_seconds(desk.lose_redis(), 3)).values()) == before
    assert (len(desk.victims), len(started(finish_evictions(desk), "g"))) == (2, 2)


def test_a_preempting_gang_that_loses_a_waiting_member_gives_all_its_room_back():
    desk = Desk(*pool(2, cards=1)).add(*(pod(f"low-{i}", gpu=1) for i in range(2)))
    desk.add(*gang("g", 2, gpu=1, priority=1)).planner.set_pod("g-1", None, desk.now)
    assert nominated(desk.decide(after=1)) == {}


def test_a_preempting_gang_looks_again_when_a_higher_pod_takes_one_of_its_cards():
    low = (holder(f"h{i}", f"n{i // 2}", i % 2, 16, priority=i // 2) for i in range(4))
    desk = Desk(*pool(2), *low).add(*gang("g", 2, gpu=1, priority=5)).evict().remove("h0")
    assert desk.add(pod("top", gpu=1, priority=9)).remove("h1").node_of("top") == "n0"
    assert nodes_of(finish_evictions(pass_seconds(desk, 2)), "g") == ["n0", "n1"]


def test_a_gang_gets_the_cards_that_it_has_evicted_for_whatever_its_policy_prefers():
    desk = Desk(*pool(1), policy="spread").add(pod("low", gpu=2))
    sizes = enumerate([6, 6, 4, 16])
    desk.add(*(member(f"g-{i}", "g", 4, memory=f"{gib}Gi", priority=1) for i, gib in sizes))
    assert desk.victims == ["low"]
    assert len(started(finish_evictions(desk), "g")) == 4


def test_a_dry_run_names_a_gangs_victims_and_keeps_them():
    desk = Desk(*pool(2, cards=1), preemption="dry-run").add(pod("x", gpu=1), pod("y", gpu=1))
    desk.add(*gang("g", 2, gpu=1, priority=1))
    assert "With preemption on, it would evict default/" in desk.reasons["g-1"]
    assert desk.victims == []


# Waiting


def test_small_pods_that_keep_arriving_do_not_starve_a_gang_and_are_not_all_stopped():
    desk = Desk(*pool(4)).add(*(pod(f"s{i}", gpu=1) for i in range(8))).decide(after=1)
    desk.add(*gang("g", 2, gpu=2))
    assert len(set(nominated(desk).values())) == 2
    running, meanwhile = [f"s{i}" for i in range(8)], 0
    for i in range(8, 40):
        desk.decide(after=1).add(pod(f"s{i}", gpu=1)).remove(running.pop(0))
        if started(desk, "g"):
            break
        new = [name for name in desk.placed if name not in running]
        running += new
        meanwhile += len(new) * (desk.planner.snapshot.nomination_of("g-0").state is State.FIRM)
    assert Counter(nodes_of(desk, "g")).most_common(1)[0][1] == 1
    assert meanwhile > 0


def test_a_change_to_another_gangs_pod_group_gives_a_blocked_gang_no_turn():
    planner = Desk(*pool(1), holder("x", "n0", 0, 16)).add(*gang("g", 2, gpu=1)).planner
    planner.set_records(next(iter(GROUP_APIS)), {"default/other": Group(4)})
    planner.queue.muster_gangs()
    assert planner.queue.blocked == {planner.queue.group_of("g-0")}


def test_the_nominations_of_a_gang_come_back_after_a_loss_of_redis():
    desk = Desk(*pool(4, cards=1)).add(*(pod(f"s{i}", gpu=1) for i in range(4)))
    desk.add(*gang("g", 2, gpu=1))
    before = set(nominated(desk).values())
    assert set(nominated(desk.lose_redis()).values()) == before
    desk.add(pod("later", gpu=1)).remove(*desk.node_info(min(before)).bookings)
    assert "keeping room for default/g-" in desk.decide(after=2).reasons["later"]
