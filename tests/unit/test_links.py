"""Links and MIG instances, from the inventory to a pod's cards."""

import json
import random
from itertools import combinations

import msgspec
import pytest

from gpuslice.doctor.nodes import _complaints
from gpuslice_core.diagnosis.whatif import twin
from gpuslice_core.model.entries import Offer, Waiting
from gpuslice_core.model.inventory import (
    MAX_CARDS,
    MAX_INVENTORY_BYTES,
    Card,
    read_with_links,
    write_inventory,
)
from gpuslice_core.model.links import Link, between, pack, pairs, write_rows
from gpuslice_core.model.node import read_node
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.pod import read_pod
from gpuslice_core.scheduling import offers
from gpuslice_core.scheduling.score import links
from gpuslice_core.scheduling.score.policies import POLICIES, Binpack
from tests.support.builders import container, holder, node, pod, team
from tests.support.desk import Desk, pod_object

# Bridges join cards 0 and 2, and cards 1 and 3.
CROSSED = ["", "PIX", "NV4/SYS SYS", "SYS NV4/SYS PIX"]


def rows(cards, link):
    return write_rows(pack([link(one, other) for one, other in pairs(cards)]), cards)


def instance(name, gib=10):
    return {"uuid": f"MIG-{name}", "model": f"1g.{gib}gb", "memoryMiB": gib * 1024}


def complaints(manifest):
    found = msgspec.convert(manifest, NodeObject)
    return " ".join(what for _, _, what, _ in _complaints(found, read_node(found), False))


@pytest.mark.parametrize("policy", POLICIES)
def test_each_container_gets_the_best_linked_of_equal_cards(policy):
    desk = Desk(node("n", [16] * 4, links=CROSSED), pod("a", gpu=2), policy=policy)
    assert desk.cards("a") == ["n-0", "n-2"]
    both = pod("b", containers=[container(name, gpu=2) for name in "xy"])
    both["spec"]["initContainers"] = [container("first", gpu=2)]
    desk = Desk(node("n", [16] * 4, links=CROSSED), both, policy=policy)
    chosen = [desk.cards("b", name) for name in ("first", "x", "y")]
    assert chosen == [["n-0", "n-2"], ["n-0", "n-2"], ["n-1", "n-3"]]


def test_the_policy_comes_first_and_links_choose_the_rest():
    used = [holder(f"h{card}", "n", card, 8) for card in (2, 3)]
    desk = Desk(node("n", [16] * 4, links=CROSSED), *used, pod("a", gpu=2, memory="4Gi"))
    assert desk.cards("a") == ["n-2", "n-3"]
    desk = Desk(node("n", [16] * 4, links=CROSSED), used[1], pod("a", gpu=2, memory="4Gi"))
    assert desk.cards("a") == ["n-3", "n-1"]


def test_of_equal_sets_the_one_that_spares_a_good_pair_is_taken():
    chain = ["", "NV1", "NV1 SYS", "SYS NV1 SYS"]  # 2 - 0 - 1 - 3
    assert Desk(node("n", [16] * 4, links=chain), pod("a", gpu=2)).cards("a") == ["n-0", "n-2"]


@pytest.mark.parametrize("seed", range(8))
def test_no_other_set_of_open_cards_scores_more(seed):
    rng = random.Random(seed)
    count, closed = rng.randint(2, 5), rng.randrange(8)
    drawn = rows(8, lambda *_: Link(rng.choice([0, 0, 1, 2]), rng.randint(1, 6)))
    cards = [{"healthy": at != closed} for at in range(8)]
    desk = Desk(node("n", cards, links=drawn))
    packed = desk.node_info("n").node.links

    def score(positions):
        found = (between(packed, *pair) for pair in combinations(positions, 2))
        return sum(100 * link.nvlinks + 10 * link.pcie for link in found)

    best = max(map(score, combinations(set(range(8)) - {closed}, count)))
    needs = read_pod(pod_object(wide := pod("a", gpu=count))).needs
    (costs,) = links.node_costs(desk.planner.snapshot, needs)
    assert costs[desk.node_info("n").at] == -best
    assert score([int(uuid[2:]) for uuid in desk.add(wide).cards("a")]) == best


def test_among_64_cards_an_island_is_found():
    islands = rows(64, lambda i, j: Link((1 + (i % 8 == 5)) * (i % 8 == j % 8), 1))
    desk = Desk(node("n", [16] * 64, links=islands), pod("a", gpu=8))
    assert desk.cards("a") == [f"n-{at}" for at in range(5, 64, 8)]


@pytest.mark.parametrize("policy", POLICIES)
def test_among_equal_nodes_the_one_whose_free_cards_are_best_linked_wins(policy):
    nodes = [node("plain", [16] * 4), *(node(name, [16] * 4, links=CROSSED) for name in "ab")]
    taken = {"plain": (0, 1), "a": (0, 1), "b": (0, 2)}
    held = [holder(f"{name}{at}", name, at, 16) for name in taken for at in taken[name]]
    desk = Desk(*nodes, *held, policy=policy)
    waiting = Waiting(read_pod(pod_object(pod("p", gpu=2))), offer=Offer(tuple(taken)))
    assert offers.scores(desk.planner.snapshot, waiting, Binpack(desk.planner.snapshot)) == [
        9,
        9,
        10,
    ]
    desk.add(pod("p", gpu=2), pod("q", gpu=2), pod("r", gpu=2))
    assert [desk.node_of(name) for name in "pqr"] == ["b", "a", "plain"]


def test_links_are_not_looked_at_for_one_card_or_on_nodes_without_them(monkeypatch):
    monkeypatch.setattr(links, "_best_set", lambda *_: pytest.fail("It compared sets."))
    assert Desk(node("n", [16] * 4), pod("a", gpu=2)).node_of("a") == "n"
    monkeypatch.setattr(links, "_open_links", lambda *_: pytest.fail("It read links."))
    assert Desk(node("n", [16] * 4, links=CROSSED), pod("a", gpu=1)).node_of("a") == "n"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (["", "fast"], "'fast' is not a link"),
        (["", "NV2/"], "'NV2/' is not a link"),
        (["", "NV2 NV2"], "Row 1 should have 1"),
        (["", "NV2", "NV2 NV2"], "each of 2 cards"),
        ({"0": 1}, "Expected `array`"),
    ],
)
def test_bad_links_cost_the_node_no_card_and_doctor_names_them(bad, cause):
    manifest = node("n", [16, 16], links=bad)
    assert Desk(manifest, pod("a", gpu=2)).node_of("a") == "n"
    assert cause in complaints(manifest)


def test_64_cards_keep_their_links_unless_the_inventory_would_pass_its_limit():
    def written(problem):
        card = ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, False, False, problem)
        cards = tuple(Card(f"GPU-{at:036}", at, *card) for at in range(MAX_CARDS))
        text = write_inventory(cards, packed)
        assert len(text) <= MAX_INVENTORY_BYTES
        assert read_with_links(text).cards == cards
        return read_with_links(text).links

    packed = pack([Link(36, 6) for _ in pairs(MAX_CARDS)])
    assert (written("x" * 400), written("x" * 700)) == (packed, b"")


def test_a_node_with_neither_is_written_as_before():
    assert json.loads(write_inventory((Card("a", 0, "T4", 1, True),))).keys() == {"v", "gpus"}


@pytest.mark.parametrize("policy", POLICIES)
def test_instances_serve_containers_that_ask_for_one_card(policy):
    desk = Desk(
        node("n", [80, *map(instance, "abc")]), pod("wide", gpu=2, memory="1Gi"), policy=policy
    )
    assert "1 whose MIG instances serve only containers that ask for one" in desk.reasons["wide"]
    by_profile = {"gpuslice.io/models": "1g.10gb"}
    desk.add(
        pod("two", containers=[container(name, gpu=1) for name in "xy"], annotations=by_profile)
    )
    assert {*desk.cards("two", "x"), *desk.cards("two", "y")} == {"MIG-a", "MIG-b"}


def test_on_a_mixed_node_a_container_with_several_cards_gets_whole_ones():
    mixed = node("n", [16, 16, instance("a", 16), instance("b", 16)])
    containers = [container("one", gpu=1), container("two", gpu=2)]
    desk = Desk(mixed, pod("p", containers=containers))
    assert (desk.cards("p", "one"), desk.cards("p", "two")) == (["MIG-a"], ["n-0", "n-1"])
    assert [card.is_mig for card in twin(desk.node_info("n").node, "m").cards] == [
        False,
        False,
        True,
        True,
    ]


def test_a_budget_names_instances_by_their_profile():
    limited = team("default", limit="1g.10gb=1")
    desk = Desk(limited, node("n", [*map(instance, "ab")]), pod("a", gpu=1), pod("b", gpu=1))
    assert (desk.node_of("a"), desk.node_of("b")) == ("n", None)


def test_doctor_minds_another_plugins_instances_only_where_ours_are_on_offer():
    theirs = {"allocatable": {"nvidia.com/mig-1g.10gb": "2"}}
    assert complaints(node("n", [16], **theirs)) == ""
    assert "also offered as nvidia.com/mig-1g" in complaints(node("n", [instance("a")], **theirs))
