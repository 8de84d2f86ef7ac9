"""`gpuslice simulate --pods`: dumps, workloads, totals, and the nodes that it advises."""

import re

import pytest

from gpuslice.simulate import purchase
from tests.support.builders import (
    ZONE,
    anti_affinity,
    gang,
    holder,
    node,
    pod,
    spread,
    workload,
)
from tests.support.simulator import Simulator
from tests.support.world import ROOT

T4, H100 = node("small", [16], model="Tesla-T4"), node("large", [80] * 8, model="NVIDIA-H100")
FULL = [pod("on-small", gpu=1), pod("on-large", gpu=8)]
TEMPLATE = {"spec": pod("", gpu=1)["spec"]}


@pytest.fixture
def simulate(tmp_path):
    return Simulator(tmp_path)


def deployment(name, replicas, **request):
    return workload("Deployment", name, pod("", **request), replicas=replicas)


def custom(kind, name="x", status=None, **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec, "status": status or {}}


def owned(kind, name, **more):
    owner = {"kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner], **more}


def bought(report):
    return {each["like"]: each["nodes"] for each in report["buy"]}


def test_it_says_that_running_pods_were_placed_again_and_can_keep_them(simulate):
    dump = [holder("a", "n1", 0, 8), holder("b", "n1", 1, 8), pod("new", gpu=1)]
    files = {"nodes": [node("n1", [16, 16])], "pods": dump}
    again, kept = simulate.report(**files), simulate.report("--keep-running", **files)
    assert (again["unplaced"], again["running"]["placed_again"]) == (0, 2)
    assert (kept["unplaced"], kept["running"]) == (1, {"kept": 2, "placed_again": 0, "unplaced": 0})
    assert "Placed again: 2 running pods with cards. --keep-running" in simulate.text(**files)
    assert "Kept in place: 2 running pods" in simulate.text("--keep-running", **files)


def test_kept_pods_of_another_tool_stay_on_their_node_and_count_once(simulate):
    used = [{"outsideMiB": 9000}] * 2
    nodes = [node("n1", used, unschedulable=True), node("n2", [16])]
    theirs = [pod(name, nodeName="n1", limits={"nvidia.com/gpu": 1}) for name in "ab"]
    report = simulate.report("--keep-running", nodes=nodes, pods=[*theirs, pod("new", gpu=1)])
    assert (report["running"]["kept"], report["placed"], report["unplaced"]) == (2, 1, 0)


def test_the_running_pods_of_a_missing_node_are_placed_first(simulate):
    leaving = holder("old", "n1", 0, 16, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    dump = [pod("new", gpu=1), leaving, holder("a", "gone", 0, 16), holder("b", "gone", 1, 16)]
    text = simulate.text("--keep-running", nodes=[node("n1", [16])], pods=dump)
    assert "2 running pods whose node is missing or too small, of which 1 found no place" in text
    assert ("1 pod (b)" in text, "1 pod (new)" in text) == (True, True)


def test_a_saved_pod_that_the_webhook_would_refuse_does_not_stop_the_run(simulate):
    bad = pod("bad", compute=500)
    assert "pod 1: Container 'main'" in simulate.refusal(nodes=[T4], pods=[bad])
    bad["metadata"]["uid"] = "1"
    report = simulate.report(nodes=[T4], pods=[bad, pod("good", gpu=1)])
    assert (report["placed"], report["hopeless_names"]) == (1, ["bad"])


def test_flags_about_given_pods_are_refused_for_a_shuffled_run(simulate):
    said = simulate.refusal("--keep-running", "--load=100", nodes=[T4], pods=FULL)
    assert "--keep-running is for pods as given" in said


JOB = {"parallelism": 3, "template": TEMPLATE}
ROLES = {"Master": {"template": TEMPLATE}, "Worker": {"replicas": 3, "template": TEMPLATE}}
RAY_WORKERS = [{"replicas": 2, "numOfHosts": 2, "template": TEMPLATE}]
GROUP = {"size": 3, "workerTemplate": TEMPLATE}


@pytest.mark.parametrize(
    ("manifest", "pods"),
    [
        (custom("CronJob", jobTemplate={"spec": JOB}), 3),
        (custom("CronJob", jobTemplate={"spec": JOB}, suspend=True), 0),
        (custom("PyTorchJob", pytorchReplicaSpecs=ROLES), 4),
        (custom("MPIJob", mpiReplicaSpecs=ROLES), 4),
        (custom("Job", completions=2, suspend=True, **JOB), 2),
        (custom("Job", completions=9, status={"succeeded": 8}, **JOB), 1),
        (custom("Job", status={"conditions": [{"type": "Complete", "status": "True"}]}, **JOB), 0),
        (custom("Job", tasks=list(ROLES.values())), 4),
        (custom("JobSet", replicatedJobs=[{"replicas": 2, "template": {"spec": JOB}}]), 6),
        (custom("LeaderWorkerSet", replicas=2, leaderWorkerTemplate=GROUP), 6),
        (custom("RayCluster", headGroupSpec=ROLES["Master"], workerGroupSpecs=RAY_WORKERS), 5),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_a_workload_counts_as_its_pods(simulate, manifest, pods):
    report = simulate.report(nodes=[H100], pods=[pod("other", gpu=1), manifest])
    assert report["models"]["NVIDIA-H100"]["booked_cards"] == report["placed"] == pods + 1


def test_a_dump_counts_each_pod_once_and_a_scaled_workload_adds_the_rest(simulate):
    web, replicas = deployment("web", 2, gpu=1), custom("ReplicaSet", replicas=2, template=TEMPLATE)
    web["metadata"]["uid"], replicas["metadata"] = "web", owned("Deployment", "web") | {"name": "r"}
    nightly = custom("CronJob", "nightly", jobTemplate={"spec": {"template": TEMPLATE}})
    hashed = {"pod-template-hash": "abc"}
    dump = [
        *(
            pod(n, gpu=1, labels=hashed, metadata=owned("ReplicaSet", "web-abc", uid=n))
            for n in "ab"
        ),
        pod("c", gpu=1, metadata=owned("Job", "nightly-29000000", uid="c")),
    ]
    everything = (dump, [web, replicas, nightly], dump)
    assert simulate.report(nodes=[H100], pods=everything)["placed"] == 3
    scaled = (*everything, [deployment("web", 5, gpu=1)])
    assert simulate.report(nodes=[H100], pods=scaled)["placed"] == 6


def test_a_workloads_pods_are_in_its_namespace(simulate):
    apart = {"memory": "1Gi", "affinity": anti_affinity({"app": "web"})}
    pods = [deployment("web", 1, namespace=name, **apart) for name in ("dev", "prod")]
    assert simulate.report(nodes=[T4], pods=pods)["placed"] == 2


def test_a_pytorch_job_starts_whole_or_not_at_all(simulate):
    pods = [custom("PyTorchJob", "train", pytorchReplicaSpecs=ROLES), pod("later", gpu=1)]
    report = simulate.report(nodes=[node("n1", [16] * 3)], pods=pods)
    assert (report["placed"], report["unplaced"], bought(report)) == (1, 4, {"n1": 1})
    (reason,) = report["reasons"]
    assert "gang train" in reason


def test_a_jobs_gang_size_needs_no_label_and_a_member_that_is_done_still_counts(simulate):
    sized = TEMPLATE | {"metadata": {"annotations": {"gpuslice.io/gang-size": "2"}}}
    done, *rest = gang("g", 3, gpu=1)
    pods = [custom("Job", parallelism=3, template=sized), done | {"status": {"phase": "Succeeded"}}]
    assert simulate.report(nodes=[H100], pods=[*pods, *rest])["placed"] == 5


def test_totals_are_by_model_and_a_share_is_not_a_card(simulate):
    quarter = pod("quarter", memory="4Gi", annotations={"gpuslice.io/models": "Tesla-T4"})
    files = {"nodes": [T4, H100], "pods": [quarter, pod("two", gpu=2), pod("half", memory="40Gi")]}
    assert simulate.report(**files)["models"]["Tesla-T4"] == {
        "cards": 1,
        "cards_in_use": 1,
        "booked_cards": 0.25,
        "memory_mib": 16384,
        "booked_memory_mib": 4096,
    }
    assert simulate.text(**files).splitlines()[-3:] == [
        "MODEL        CARDS  IN USE  BOOKED      MEMORY",
        "NVIDIA-H100  8      3       2.5 (31%)   200 of 640 GiB",
        "Tesla-T4     1      1       0.25 (25%)  4 of 16 GiB",
    ]


def test_one_t4_short_it_advises_a_t4_unless_prices_say_otherwise(simulate):
    files = {"nodes": [H100, T4], "pods": [*reversed(FULL), pod("one-more", gpu=1)]}
    assert bought(simulate.report(**files)) == {"small": 1}
    assert bought(simulate.report(price=("T4=9", "h100=1"), **files)) == {"large": 1}
    assert bought(simulate.report(price="T4=9, large=10", **files)) == {"small": 1}
    text = simulate.text(price=("T4=0.35", "H10=0.01"), **files)
    assert "for 0.35, add:\n  1 node like small (1x16Gi Tesla-T4), for 0.35\n" in text
    assert "--price 'H10' is of nothing that can be added" in text
    assert "--price lacks 'NVIDIA-H100'" in text


@pytest.mark.parametrize(
    ("pods", "prices", "expected"),
    [
        (9, {1: 1, 8: 7}, {1: 1, 8: 1}),
        (3, {2: 2, 4: 3.3}, {4: 1}),
        (5, {1: 1, 8: 7}, {1: 5}),
    ],
)
def test_it_advises_the_cheapest_mix_of_sizes(simulate, pods, prices, expected):
    report = simulate.report(
        nodes=[T4],
        pods=[deployment("web", pods + 1, gpu=1)],
        buy=tuple(f"{cards}x16Gi:T4" for cards in prices),
        price=tuple(f"{cards}x16Gi:T4={price}" for cards, price in prices.items()),
    )
    assert bought(report) == {f"{cards}x16Gi:T4": nodes for cards, nodes in expected.items()}


def test_small_pods_ride_along_on_a_node_that_a_large_one_needs(simulate):
    pods = [*reversed(FULL), deployment("web", 3, memory="10Gi"), pod("llm", memory="70Gi")]
    assert bought(simulate.report(nodes=[T4, H100], pods=pods)) == {"large": 1}


def zoned(*zones, gpus=(16, 16)):
    return [node(f"in-{zone}", gpus, labels={ZONE: zone}) for zone in zones]


@pytest.mark.parametrize("buy", [(), ("1x16Gi:T4",)])
def test_no_node_is_advised_for_a_zone_anti_affinity_that_cannot_be_met(simulate, buy):
    web = deployment("web", 3, gpu=1, affinity=anti_affinity({"app": "web"}, ZONE))
    files = {"nodes": zoned("a", "b"), "pods": [web], "buy": buy}
    report = simulate.report(**files)
    assert (report["buy"], report["hopeless"], report["new_domains"]) == ([], 1, [ZONE])
    assert f"a node with a new value of the label {ZONE}" in simulate.text(**files)


def test_a_node_is_advised_in_the_zone_where_it_helps(simulate):
    web = deployment("web", 3, gpu=1, affinity=anti_affinity({"app": "web"}, ZONE))
    nodes = [*zoned("a", "b"), *zoned("c", gpus=())]
    (advice,) = simulate.report(nodes=nodes, pods=[web], buy="1x16Gi:T4")["buy"]
    assert (advice["nodes"], advice["labels"]) == (1, {ZONE: "c"})


def test_one_node_in_the_full_zone_opens_the_others_to_a_spread(simulate):
    web = deployment("web", 8, gpu=1, topologySpreadConstraints=[spread({"app": "web"})])
    nodes = [*zoned("a"), *zoned("b", gpus=[16] * 8)]
    report = simulate.report(nodes=nodes, pods=[web])
    assert (report["unplaced"], bought(report), report["hopeless"]) == (3, {"in-a": 1}, 0)


def test_nothing_is_advised_for_a_gang_that_still_could_not_start(simulate):
    members = [*gang("g", 3, gpu=1)[:2], gang("g", 3, memory="90Gi")[2]]
    report = simulate.report(nodes=[T4], pods=[*members, *gang("short", 3, gpu=1)[:2]])
    assert (report["buy"], report["hopeless"]) == ([], 5)


def test_a_copy_has_its_nodes_daemons_and_none_of_its_faults(simulate):
    broken = node("n1", [{"healthy": False}] * 2, cpu="8", unschedulable=True)
    daemon = pod("logs", cpu=3, nodeName="n1", metadata=owned("DaemonSet", "logs"))
    report = simulate.report(nodes=[broken], pods=[daemon, deployment("web", 2, gpu=1, cpu=4)])
    assert bought(report) == {"n1": 2}


def test_types_may_come_from_a_file_or_be_named_and_a_bad_one_is_refused(simulate):
    files = {"nodes": [T4], "pods": [pod("llm", memory="70Gi")]}
    offer = node("offer", [80], labels={"node.kubernetes.io/instance-type": "p5.4xlarge"})
    (advice,) = simulate.report(buy=([offer], "small"), price="p5.4xlarge=7", **files)["buy"]
    assert (advice["like"], advice["price"]) == ("offer", 7)
    assert "--buy is 'H100'. Give CARDSxSIZE" in simulate.refusal(buy="H100", **files)
    assert "like T4=0.35" in simulate.refusal(price="T4=1,5", **files)


def test_advice_ends_at_the_limit_on_nodes(simulate, monkeypatch):
    monkeypatch.setattr(purchase, "MAX_NODES", 3)
    report = simulate.report(nodes=[T4], pods=[deployment("web", 6, gpu=1)])
    assert (bought(report), report["hopeless"], report["buy_cut_short"]) == ({"small": 3}, 2, True)


def test_the_manuals_example_prints_what_the_manual_shows(simulate, monkeypatch):
    page = (ROOT / "docs/capacity.md").read_text().replace("\\\n", "")
    flags, shown = re.search(r"\$ gpuslice simulate (.*?)\n(.*?)```", page, re.S).groups()
    monkeypatch.chdir(ROOT)
    assert simulate.text(*flags.split()) == shown
