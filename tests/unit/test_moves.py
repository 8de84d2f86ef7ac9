"""Moves on the planner alone."""

import json
import random

import pytest

from gpuslice_core.diagnosis.defrag import defragment
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.nomination import Nomination, State
from gpuslice_core.scheduling.preempt.mover import MoveLimits
from tests.support.builders import HOST, anti_affinity, gang, holder, node, owned_by, pod, team
from tests.support.desk import Desk, pod_object

YES = {"gpuslice.io/movable": "true"}


def tenant(name, on, card, gib, annotations=YES, **more):
    manifest = holder(name, on, card, gib, **{"metadata": owned_by(name)} | more)
    manifest["metadata"]["annotations"] |= annotations
    return manifest


def replacement(name, gib, **more):
    return pod(f"{name}-new", memory=f"{gib}Gi", annotations=YES, metadata=owned_by(name), **more)


def desk_of(*manifests, per_hour=60, after=0, **settings):
    return Desk(*manifests, moves=MoveLimits(per_hour, after), **settings)


def fragmented(*more, web=None, **settings):
    """Two cards, each with 4Gi of 16 booked. The pod on `b` is not movable."""
    pods = web or tenant("web", "a", 0, 4), holder("fixed", "b", 0, 4)
    return desk_of(node("a", [16]), node("b", [16]), *more, *pods, **settings)


def test_a_pod_is_moved_for_one_that_does_not_outrank_it_and_both_get_their_room():
    desk = fragmented(web=tenant("web", "a", 0, 4, priority=100)).add(pod("big", gpu=1))
    (victim,) = desk.plans[-1].order.victims
    assert (victim.pod.name, victim.moves_to) == ("web", "b")
    desk.evict().add(pod("thief", memory="10Gi"))
    assert "keeping room for default/web, which is being moved there" in desk.reasons["thief"]
    desk.add(replacement("web", 4, priority=100)).remove("web")
    assert [desk.node_of(name) for name in ("web-new", "big", "thief")] == ["b", "a", None]
    assert not desk.planner.snapshot.moves


def test_a_move_is_preferred_to_the_eviction_of_a_lower_priority():
    low = holder("low", "c", 0, 16, priority=-1)
    assert fragmented(node("c", [16]), low).add(pod("big", gpu=1)).victims == ["web"]


def test_a_pod_moves_to_another_card_of_its_node():
    desk = desk_of(node("a", [16, 16]), tenant("web", "a", 0, 4), holder("fixed", "a", 1, 4))
    desk.add(pod("big", gpu=1)).evict().add(replacement("web", 4)).remove("web")
    assert (desk.cards("web-new"), desk.cards("big")) == (["a-1"], ["a-0"])


@pytest.mark.parametrize(
    "web",
    [
        tenant("web", "a", 0, 4, {}),
        tenant("web", "a", 0, 4, {"gpuslice.io/movable": "no"}, namespace="lab"),
        tenant("web", "a", 0, 4, metadata={}),
        tenant("web", "a", 0, 4, schedulerName="gpuslice-kube"),
        tenant("web", "a", 0, 4, YES | {"gpuslice.io/gang-size": "2"}),
        tenant("web", "a", 0, 4, nodeSelector={HOST: "a"}),
        tenant("web", "a", 0, 4, affinity=anti_affinity({"app": "db"})),
        tenant("web", "a", 0, 14),
    ],
    ids=["unmarked", "refusing", "bare", "kube lane", "gang", "pinned", "repelled", "too large"],
)
def test_a_pod_stays_unless_it_consents_and_its_replacement_has_a_place(web):
    db = holder("db", "b", 0, 1, labels={"app": "db"})
    desk = fragmented(team("lab", movable="true"), db, web=web, gang_timeout=0)
    assert desk.add(pod("big", gpu=1)).decide(after=100).victims == []


def test_a_namespace_consents_for_its_pods():
    web = tenant("web", "a", 0, 4, {}, namespace="lab")
    desk = fragmented(web=web).add(pod("big", gpu=1))
    assert desk.victims == []
    assert desk.add(team("lab", movable="true")).decide(after=2).victims == ["web"]


def test_a_team_at_its_limit_is_moved_and_a_guaranteed_pod_keeps_its_model():
    web = tenant("web", "a", 0, 4, namespace="lab")
    assert fragmented(team("lab", limit="4Gi"), web=web).add(pod("big", gpu=1)).victims == ["web"]
    nodes = node("a", [16], model="H100"), node("b", [16]), holder("fixed", "b", 0, 4)
    desk = desk_of(team("lab", guarantee="H100=1"), *nodes, web)
    assert desk.add(pod("big", gpu=1)).victims == []


def test_a_young_pod_is_moved_only_once_it_is_old_enough():
    desk = fragmented(after=600).add(pod("big", gpu=1))
    assert desk.decide(after=500).victims == []
    assert desk.decide(after=160).victims == ["web"]


def test_moves_keep_to_their_rate():
    desk = fragmented(node("c", [16]), tenant("api", "c", 0, 4), per_hour=1)
    desk.add(pod("big", gpu=1)).evict().remove(first := desk.victims[0]).add(replacement(first, 4))
    assert len(desk.add(pod("next", gpu=1)).decide(after=3500).victims) == 1
    assert len(desk.decide(after=200).victims) == 2


@pytest.mark.parametrize(
    "settings", [{"per_hour": 0}, {"preemption": "off"}, {"preemption": "dry-run"}]
)
def test_moves_can_be_turned_off(settings):
    desk = fragmented(**settings).add(pod("big", gpu=1))
    assert (desk.victims, desk.planner.snapshot.moves) == ([], {})


@pytest.mark.parametrize(("stops", "seconds"), [(True, 60), (False, 600)])
def test_a_replacement_that_never_comes_does_not_keep_room_for_ever(stops, seconds):
    desk = fragmented().add(pod("big", gpu=1)).evict()
    (desk.remove("web") if stops else desk).add(pod("other", memory="10Gi")).decide(after=1)
    assert desk.decide(after=seconds - 2).node_of("other") is None
    assert desk.decide(after=3).node_of("other") == "b"


def test_a_disruption_budget_ends_the_move_and_frees_its_room():
    desk = fragmented().add(pod("big", gpu=1)).refuse("big", "web").decide(after=1)
    assert not desk.planner.snapshot.moves
    assert not any(each.victims for each in desk.node_info("a").nominations.values())


def test_a_move_is_called_off_when_its_destination_closes():
    desk = fragmented().add(pod("big", gpu=1))
    desk.replace_node(node("b", [{"healthy": False}])).decide(after=1)
    assert not any(each.victims for each in desk.node_info("a").nominations.values())


def test_pods_are_moved_for_a_gang():
    desk = fragmented(node("c", [16]), tenant("api", "c", 0, 4)).add(*gang("train", 2, gpu=1))
    assert sorted(desk.victims) == ["api", "web"]
    desk.evict().remove("api").remove("web").add(replacement("api", 4), replacement("web", 4))
    assert [desk.node_of(name) for name in ("api-new", "web-new")] == ["b", "b"]
    assert {desk.node_of("train-0"), desk.node_of("train-1")} == {"a", "c"}


@pytest.mark.parametrize(
    ("until", "card", "victims"), [(50, "b-0", ["web"]), (0, "b-0", []), (50, "x", [])]
)
def test_a_request_is_followed_once_while_it_holds_and_fits(until, card, victims):
    asked = {
        "gpuslice.io/move-to": json.dumps(
            {"uid": "web", "node": "b", "cards": [card], "until": until}
        )
    }
    desk = fragmented(web=tenant("web", "a", 0, 4, YES | asked), after=600).decide(after=1)
    assert desk.decide(after=35).decide(after=2).victims == victims
    assert not desk.planner.snapshot.moves  # No binder has evicted it.


def test_a_request_that_names_another_pod_is_not_followed():
    """As one in a pod template does, which would move every replacement again."""
    request = {"uid": "other", "node": "b", "cards": ["b-0"], "until": 50}
    web = tenant("web", "a", 0, 4, YES | {"gpuslice.io/move-to": json.dumps(request)})
    assert fragmented(web=web).decide(after=2).victims == []


def test_a_pod_stays_while_a_teammate_waits_for_its_part_of_the_limit():
    desk = fragmented(team("lab", limit="4Gi"), web=tenant("web", "a", 0, 4, namespace="lab"))
    assert desk.add(pod("mate", memory="4Gi", namespace="lab"), pod("big", gpu=1)).victims == []


def test_a_refused_move_is_followed_by_another_move_and_does_not_count():
    others = node("c", [16]), tenant("api", "c", 0, 4, labels={"app": "api"}), node("d", [16])
    desk = fragmented(*others, holder("low", "d", 0, 16, priority=-1), per_hour=1)
    first = desk.add(pod("big", gpu=1)).victims[0]
    desk.refuse("big", first).decide(after=1).decide(after=1)
    assert sorted(desk.victims) == ["api", "web"]


def test_a_starving_pod_does_not_take_the_room_of_a_replacement():
    desk = fragmented().add(pod("big", gpu=1)).evict()
    vip = read_booking(pod_object(holder("vip", "b", 0, 16, priority=100)))
    desk.nominate("b", "vip", Nomination(State.FIRM, vip, until=1000))
    assert desk.add(replacement("web", 4)).node_of("web-new") == "b"


def test_no_pod_is_moved_for_a_share_while_one_ahead_waits_for_whole_cards():
    desk = fragmented().add(pod("share", memory="14Gi"))
    assert desk.victims == ["web"]
    desk = fragmented(node("c", [16, 16]), *(holder(f"c{i}", "c", i, 16) for i in range(2)))
    assert (
        desk.add(pod("pair", gpu=2)).decide(after=1).add(pod("share", memory="14Gi")).victims == []
    )


def random_cluster(seed):
    chance = random.Random(seed)
    desk = desk_of(*(node(f"n{i}", [16] * chance.choice([1, 2, 4]), cpu="8") for i in range(5)))
    specs = {}
    for name, info in list(desk.planner.snapshot.nodes.items()):
        for card in range(len(info.node.cards)):
            for gib in chance.choices([2, 3, 5], k=chance.randint(1, 3)):
                marked = chance.random() < 0.8
                own = f"p{len(specs)}"
                specs[own] = gib, marked
                desk.add(tenant(own, name, card, gib, YES if marked else {}, cpu="500m"))
    return chance, desk, specs


def test_only_marked_pods_move_and_every_replacement_and_beneficiary_starts():
    moves = 0
    for seed in range(25):
        chance, desk, specs = random_cluster(seed)
        for number in range(4):
            before = len(desk.victims)
            desk.add(
                pod(
                    big := f"big{number}",
                    **chance.choice([{"gpu": 1}, {"gpu": 2}, {"memory": "14Gi"}]),
                )
            )
            victims = desk.evict().victims[before:]
            for name in chance.sample(victims, len(victims)):
                gib, marked = specs[name]
                assert marked
                specs[f"{name}-new"] = gib, True
                own = owned_by(name.partition("-")[0])
                desk.add(
                    pod(f"{name}-new", memory=f"{gib}Gi", cpu="500m", annotations=YES, metadata=own)
                )
                desk.remove(name)
            assert all(desk.node_of(f"{name}-new") for name in victims), seed
            assert desk.node_of(big) or not victims, seed
            assert not desk.planner.snapshot.moves
            desk.planner.set_pod(big, None, desk.now)
            moves += len(victims)
    assert moves > 30


def test_defrag_frees_the_cards_that_it_names_and_overbooks_none():
    total = 0
    for seed in range(25):
        _, desk, specs = random_cluster(seed)
        infos = desk.planner.snapshot.nodes.values()
        on = {uid: next(iter(b.cards)) for info in infos for uid, b in info.bookings.items()}
        freed = list(defragment(desk.planner.snapshot, 6, 0))
        moves = [move for each in freed for move in each.moves]
        assert len({pod.uid for pod, _ in moves}) == len(moves) <= 6
        for moved, to in moves:
            assert specs[moved.uid][1]
            (on[moved.uid],) = to.booking.cards
        assert not {each.card.uuid for each in freed} & set(on.values())
        assert all(sum(specs[u][0] for u in on if on[u] == card) <= 16 for card in on.values())
        total += len(freed)
    assert total > 50
