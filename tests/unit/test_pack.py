import json
import random
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from gpuslice_core.model.entries import NodeEntry
from gpuslice_core.model.request import Request
from gpuslice_core.scheduling.filter.fit import Fitter
from gpuslice_core.scheduling.score.pack import losses, worth
from gpuslice_core.scheduling.score.pack.demand import Demand
from gpuslice_core.scheduling.score.pack.prices import Prices
from gpuslice_core.scheduling.score.pack.states import States
from gpuslice_core.scheduling.score.policies import Binpack
from gpuslice_core.scheduling.score.ranking import place
from tests.support.builders import holder, node, pod, workload
from tests.support.desk import Desk
from tests.support.world import gpuslice


def test_a_leftover_is_worth_only_what_the_expected_pods_can_use_of_it():
    demand = np.zeros(101)
    demand[40] = 100
    prices = None
    for _ in range(5):
        curve, prices = worth.solve(demand, np.zeros(101), prices)
    assert curve[[39, 40, 79, 80]] == pytest.approx([0, 0.5, 0.5, 1], abs=0.02)


def history(desk, count, **request):
    """Pods that came and went."""
    for i in range(count):
        desk.add(pod(f"past-{i}", **request)).remove(f"past-{i}")
    return desk


def two_leftovers(policy="pack"):
    """Best fit puts 4Gi into the 10Gi, and spoils the one place of that size."""
    nodes = node("tight", [16]), node("loose", [16]), node("spare", [16] * 2, unschedulable=True)
    return Desk(*nodes, holder("a", "tight", 0, 6), holder("b", "loose", 0, 2), policy=policy)


def test_a_pod_leaves_room_of_the_size_that_others_keep_asking_for():
    for policy, expected in (("binpack", "tight"), ("pack", "loose")):
        desk = history(two_leftovers(policy), 40, memory="10Gi")
        assert desk.add(pod("p", memory="4Gi")).node_of("p") == expected


def test_what_was_learnt_fades():
    desk = history(two_leftovers(), 40, memory="10Gi")
    history(desk, 2500, memory="7Gi")  # Two fit into the 14Gi, and one still fits beside 3Gi.
    assert desk.add(pod("p", memory="3Gi")).node_of("p") == "tight"


def test_a_new_allocator_learns_from_the_bookings_that_it_finds():
    old = Desk(node("full", [10] * 40), *(pod(f"p{i}", memory="10Gi") for i in range(40)))
    full, desk = old.node_info("full"), two_leftovers()
    desk.planner.set_node("full", NodeEntry(full.node, full.bookings))
    assert desk.add(pod("p", memory="4Gi")).node_of("p") == "loose"


def test_cards_are_not_stranded_by_using_up_their_nodes_cpu():
    desk = Desk(node("lean", [16] * 2, cpu="16"), node("rich", [16] * 4, cpu="96"), policy="pack")
    history(desk, 20, gpu=1, cpu=8)
    assert desk.add(pod("hungry", gpu=1, cpu=16)).node_of("hungry") == "rich"


def test_a_rare_model_is_kept_for_the_pods_that_need_it():
    desk = Desk(node("rare", [16], model="A100"), node("common", [16] * 4), policy="pack")
    history(desk, 5, gpu=1, annotations={"gpuslice.io/models": "A100"})
    assert desk.add(pod("any", gpu=1)).node_of("any") == "common"


def test_whatever_it_has_learnt_it_places_exactly_the_pods_that_fit():
    chance = random.Random(3)
    asks = [{"memory": "1Mi"}, {"memory": "9Gi", "compute": 5}, {"compute": 99}, {"gpu": 3}, {}]
    desk = Desk(policy="pack")
    for i in range(400):
        if i % 25 == 0:  # Wider and wider nodes make every array grow.
            desk.add(node(f"n{i}", [chance.choice([1, 16, 80]) for _ in range(i // 25)]))
        desk.add(pod(f"p{i}", cpu=chance.choice([None, 3]), **chance.choice(asks)))
        if desk.placed and chance.random() < 0.2:
            desk.remove(chance.choice(sorted(desk.placed)))
    cluster = desk.planner.snapshot
    assert len(desk.placed) > 100
    for waiting in desk.planner.queue:
        assert not place(cluster, Fitter(cluster, waiting), Binpack(cluster))


def test_remembered_losses_are_those_that_pricing_each_nodes_own_cards_gives(monkeypatch):
    chance, demand = random.Random(4), Demand()
    desk = Desk(*(node(f"n{i}", [chance.choice([16, 24])] * (1 + i % 4)) for i in range(16)))
    for i in range(20):
        booking = desk.add(pod(f"first{i}", memory=f"{1 + i % 7}Gi", cpu=2)).placed[f"first{i}"][2]
        demand.observe(booking.resources, booking.requests, booking.allowed)
    states = States(cluster := desk.planner.snapshot)
    states.update()
    prices = Prices(cluster, states, demand, {})
    kept, fitting = losses.Losses(states, prices), 0
    for i in range(100):
        desk.add(pod(f"p{i}", memory=f"{chance.randint(500, 9000)}Mi", cpu=1))
        if i % 2:
            desk.remove(chance.choice(sorted(desk.placed)))
        states.update()
        asked = chance.choice([(1, 4096, 0), (2, 3000, 30), (1, 0, 100), (3, 0, 50)])
        shape = 1000, 0, (losses.Ask.of(Request("main", *asked)),)
        remembered = kept.of(shape)[: len(states)]
        with monkeypatch.context() as patch:
            patch.setattr(losses.Losses, "_taken", losses.Losses._in_turn)
            fresh = losses.Losses(states, prices).of(shape)[: len(states)]
        fits = fresh < 1000
        assert (fits == (remembered < 1000)).all()
        assert remembered[fits] == pytest.approx(fresh[fits])
        fitting += fits.sum()
    assert fitting > 1000


async def simulate(*flags):
    return json.loads((await gpuslice("simulate", "--output=json", *flags))[1])


async def test_simulate_follows_the_protocol_and_draws_it(tmp_path):
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli"
    (tmp_path / "p.csv").write_text(f"{header}\na,1000,1,1,400\n")
    flags = ["--nodes=5:2x16Gi", f"--pods={tmp_path}/p.csv", "--seeds=1-2,7"]
    report = await simulate(*flags, f"--plot={tmp_path}/plot.svg")
    assert (report["allocation_at_100"], report["placed"], report["unplaced"]) == (80, 20, 13)
    assert report["seeds"] == [1, 2, 7]
    assert ElementTree.parse(tmp_path / "plot.svg").find("{*}polyline") is not None


async def test_simulate_says_whether_saved_pods_fit_and_how_many_nodes_are_missing(tmp_path):
    daemon = pod("daemon", nodeName="n1", cpu=60, schedulerName="default-scheduler")
    daemon["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    theirs = pod("theirs", nodeName="n1", limits={"nvidia.com/gpu": 1}, schedulerName="volcano")
    more = workload("Deployment", "more", pod("", memory="8Gi", gpu=None), replicas=7)
    files = {
        "nodes": [node("n1", [16, 16])],
        "pods": [daemon, theirs],
        "new": [more, pod("x", gpu=9)],
    }
    for name, items in files.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"kind": "List", "items": items}))
    pods = [f"--pods={tmp_path}/{name}.yaml" for name in ("pods", "new")]
    report = await simulate(f"--nodes={tmp_path}/nodes.yaml", *pods)
    assert (report["placed"], report["copies_needed"], report["hopeless"]) == (3, {"n1": 2}, 1)
    assert list(report["names_by_reason"].values()) == [["more"], ["x"]]

    hostname = {"kubernetes.io/hostname": "n1"}
    (folder := tmp_path / "pinned").mkdir()
    (folder / "README.md").write_text("Not a manifest.")
    for name in "abc":
        (folder / f"{name}.json").write_text(json.dumps(pod(name, gpu=1, nodeSelector=hostname)))
    report = await simulate(f"--nodes={tmp_path}/nodes.yaml", f"--pods={folder}")
    assert (report["placed"], report["copies_needed"], report["hopeless"]) == (2, {}, 1)

    typo = pod("typo", annotations={"note": "\U0001f600"}) | {"kind": "pod"}
    (tmp_path / "typo.json").write_text(json.dumps(typo))
    flags = [f"--nodes={tmp_path}/nodes.yaml", *pods, f"--pods={tmp_path}/typo.json"]
    _, text, warnings = await gpuslice("simulate", *flags)
    assert "room for 3 of 9 pods" in text
    assert "To place 5 more pods, add:\n  2 nodes like n1 (2x16Gi T4)\n" in text
    assert "skipped 1 object of the kind 'pod'. Did you mean Pod?" in warnings
