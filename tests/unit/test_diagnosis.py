import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gpuslice.allocator.gauges import Cards
from gpuslice_core.diagnosis.diagnose import diagnose
from gpuslice_core.diagnosis.utilisation import utilisation
from gpuslice_core.model.names import ASSIGNMENT
from gpuslice_core.model.pod import read_pod
from tests.support.builders import ZONE, anti_affinity, holder, node, pod, spread
from tests.support.desk import Desk, pod_object

CORDONED = {"gpuslice.io/cordoned-gpus": "n-0"}
GARBLED = {"gpuslice.io/inventory": "{"}
STARTING = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}
PRESSURE = {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}
DOOMED = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
UNCORDON = "Reopen node n: uncordon it (kubectl uncordon n)"
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "uid": "ds", "controller": True}]}
HOSTNAME = {"kubernetes.io/hostname": "n"}


def why(wish, *cluster, leaving=()):
    return diagnose(Desk(*cluster).planner.snapshot, read_pod(pod_object(wish)), leaving)


def test_reasons_are_grouped_over_nodes_and_the_nearest_node_comes_first():
    found = why(
        pod("p", memory="12Gi"),
        *(node(name, [16]) for name in "ab"),
        node("small", [8]),
        node("tainted", [16], taints=[{"key": "team", "effect": "NoSchedule"}]),
        holder("big", "a", 0, 14),
        holder("medium", "b", 0, 10),
    )
    assert found.verdict == "wait"
    assert [reason.nodes for reason in found.reasons] == [["a", "b", "small"], ["tainted"]]
    assert [(near.node, near.largest_free) for near in found.nearest] == [
        ("b", "6Gi"),
        ("a", "2Gi"),
        ("small", "8Gi"),
        ("tainted", "16Gi"),
    ]
    assert "Ask for at most 8Gi of gpuslice.io/memory." in found.help
    assert "Tolerate the taint team." in found.help


@pytest.mark.parametrize(
    ("wish", "cluster", "verdict", "advice"),
    [
        ({"memory": "4Gi"}, [node("n", [16])], "fits", "on n"),
        ({"memory": "4Gi"}, [], "never", "Add a node"),
        ({"memory": "4"}, [node("n", [16])], "never", "as written"),
        ({"memory": "20Gi"}, [node("n", [16, 16])], "never", "at most 16Gi of"),
        ({"memory": "20Gi"}, [node("n", [16]), holder("h", "n", 0, 16)], "never", "still wait"),
        ({"gpu": 3}, [node("n", [16, 16])], "never", "at most 2 cards"),
        ({"gpu": 1, "cpu": 9}, [node("n", [16], cpu="8")], "never", "at most 8 CPU"),
        ({"gpu": 1, "nodeSelector": {"a": "b"}}, [node("n", [16])], "never", "has that label"),
        (
            {"gpu": 1, "nodeSelector": HOSTNAME | {"zone": "b"}},
            [node("n", [16], labels=HOSTNAME), node("cardless", labels={"zone": "b"})],
            "never",
            "Drop zone=b from the pod's node selector. Add",
        ),
        (
            {"gpu": 1, "cpu": 9, "nodeSelector": {"a": "b"}},
            [node("n", [16], cpu="8")],
            "never",
            "Even n is a node not matching the node selector, and with too little free CPU.",
        ),
        (
            {"gpu": 1, "annotations": {"gpuslice.io/gpus": "GPU-typo"}},
            [node("n", [16])],
            "never",
            "No card has the UUID 'GPU-typo'.",
        ),
        (
            {"gpu": 1, "annotations": {"gpuslice.io/models": "A100"}},
            [node("n", [16])],
            "never",
            "Allow other cards",
        ),
        ({"gpu": 1}, [node("n", [16]), holder("h", "n", 0, 1)], "wait", "once default/h has left"),
        ({"gpu": 1}, [node("n", [16], annotations=CORDONED)], "wait", "gpuslice uncordon n 0"),
        ({"gpu": 1}, [node("n", [16], unschedulable=True)], "wait", "kubectl uncordon n"),
        ({"gpu": 1}, [node("n", [16], ready=False)], "wait", "make it Ready"),
        ({"gpu": 1}, [node("n", [{"healthy": False}])], "wait", "mend card 0"),
        ({"gpu": 1}, [node("n", [16], taints=[STARTING])], "wait", "cause of its taint"),
        ({"gpu": 1}, [node("n")], "unknown", "the cards of n are not known"),
        ({"gpu": 2}, [node("n", [16]), node("plain")], "never", "at most 1 card"),
        ({"gpu": 2}, [node("n", [16]), node("m", annotations=GARBLED)], "unknown", "cards of m"),
    ],
)
def test_it_tells_never_from_later_and_says_what_would_help(wish, cluster, verdict, advice):
    found = why(pod("p", **wish), *cluster)
    assert found.verdict == verdict
    assert advice in " ".join([found.summary, *found.help])


@pytest.mark.parametrize(
    ("cluster", "advice"),
    [
        ([node("n", [{"healthy": False}, 16], unschedulable=True)], f"{UNCORDON}."),
        ([node("a", [16], ready=False), node("n", [16], unschedulable=True)], f"{UNCORDON}."),
        (
            [node("n", [16], unschedulable=True), holder("h", "n", 0, 1)],
            f"{UNCORDON}. Other pods must leave too.",
        ),
        (
            [node("n", [16], unschedulable=True, taints=[PRESSURE])],
            f"{UNCORDON}, and see to the cause of its taint node.kubernetes.io/disk-pressure.",
        ),
        (
            [
                node("n", [16]),
                pod("h", gpu=1, nodeName="n", annotations={ASSIGNMENT: "{"}, metadata=DAEMON),
            ],
            "Reopen node n: delete default/h, whose assignment cannot be read.",
        ),
        ([node("n", [16], taints=[DOOMED])], "Add a node that meets its needs."),
    ],
)
def test_it_names_all_the_fixes_that_are_needed_and_no_others(cluster, advice):
    assert why(pod("p", gpu=1), *cluster).help == [advice]


def test_a_pod_that_can_never_fit_is_told_the_lasting_reason_and_not_that_cards_are_full():
    wish = pod("p", gpu=1, requests={"memory": "1Ti"})
    found = why(wish, node("n", [16]), holder("h", "n", 0, 16))
    assert "requests 1024Gi of RAM, and no node has more than 256Gi of RAM." in found.summary
    assert [each.reason for each in found.reasons] == ["with too little free memory"]


def test_another_node_is_advised_only_if_the_pod_could_go_there():
    cluster = node("n", [16], labels=HOSTNAME), holder("h", "n", 0, 1)
    assert why(pod("p", gpu=1), *cluster).help[1:] == ["Add a node like n."]
    assert why(pod("p", gpu=1, nodeSelector=HOSTNAME), *cluster).help[1:] == []


def test_a_pod_that_repels_from_another_node_is_named():
    shy = anti_affinity({"app": "p"}, "zone")
    cluster = [
        node("n", [16], labels={"zone": "a"}),
        holder("h", "n", 0, 1),
        *(node(name, labels={"zone": name}) for name in "ab"),
        *(pod(f"in-{name}", nodeName=name, affinity=shy) for name in "ab"),
    ]
    found = why(pod("p", gpu=1, labels={"app": "p"}), *cluster)
    assert found.help[0] == "It fits on n once default/h and default/in-a have left."


def test_a_card_that_shares_the_nodes_ram_is_stranded_once_that_is_spent():
    shared = node("n", [{"memoryMiB": 6144, "sharedMemory": True}], memory="8Gi")
    desk = Desk(shared, pod("h", nodeName="n", requests={"memory": "6Gi"}))
    needs = read_pod(pod_object(pod("p", memory="4Gi"))).needs
    assert [use.stranded_mib for use in utilisation(desk.planner.snapshot, [needs])] == [6144]


def test_any_model_name_survives_the_metrics_format():
    model = 'a "b" \\ c'
    uses = list(utilisation(Desk(node("n", [{"model": model}])).planner.snapshot, []))
    (cards := Cards()).uses = uses
    families = list(text_string_to_metric_families(generate_latest(cards).decode()))
    assert [family.samples[0].labels["model"] for family in families] == [model] * 5


def test_the_fewest_pods_are_asked_to_leave_and_those_that_are_leaving_anyway_first():
    cluster = [node("n", [16]), *(holder(f"h{gib}", "n", 0, gib) for gib in (2, 3, 4, 7))]
    wish = pod("p", memory="6Gi")
    assert why(wish, *cluster).help[0] == "It fits on n once default/h7 has left."
    assert why(wish, *cluster, leaving={"h2", "h4"}).help[0] == (
        "It fits on n once default/h2 (terminating) and default/h4 (terminating) have left."
    )


def test_batch_pods_are_asked_to_leave_before_those_that_serve():
    def owned(kind):
        return {"ownerReferences": [{"kind": kind, "name": "x", "uid": kind, "controller": True}]}

    cluster = [node(f"n{i}", [16]) for i in range(13)]
    cluster += (holder(f"web{i}", f"n{i}", 0, 16, metadata=owned("ReplicaSet")) for i in range(11))
    cluster += [holder("urgent", "n11", 0, 16, metadata=owned("Job"), priority=9)]
    cluster += [holder("api", "n12", 0, 8, metadata=owned("ReplicaSet"))]
    cluster += (holder(f"job{i}", "n12", 0, 4, metadata=owned("Job")) for i in range(2))
    advice = why(pod("p", memory="8Gi"), *cluster).help[0]
    assert advice == "It fits on n12 once default/job0 and default/job1 have left."


def test_a_member_of_a_gang_that_is_in_the_way_is_marked_as_one():
    member = holder("h", "n", 0, 8, labels={"gpuslice.io/gang": "g"})
    member["metadata"]["annotations"]["gpuslice.io/gang-size"] = "2"
    advice = why(pod("p", gpu=1), node("n", [16]), member).help[0]
    assert advice == "It fits on n once default/h (in a gang) has left."


@pytest.mark.parametrize(
    ("labels", "more", "advice"),
    [
        ({"a": "b", "gpu": "yes"}, {}, "Add gpu=yes to the pod's node selector."),
        ({}, {}, f"Give the pod the required node affinity {ZONE} NotIn c."),
        ({"gpu": "yes"}, {"nodeAffinityPolicy": "Ignore"}, "nodeAffinityPolicy to Honor."),
    ],
)
def test_a_zone_without_cards_that_caps_a_spread_is_named_with_the_way_out(labels, more, advice):
    app = {"app": "p"}
    cluster = [node(zone, [16], labels={ZONE: zone} | labels) for zone in "ab"]
    cluster += [node("plain", labels={ZONE: "c"})]
    cluster += (holder(f"in-{zone}", zone, 0, 4, labels=app) for zone in "ab")
    wish = {"memory": "4Gi", "labels": app, "topologySpreadConstraints": [spread(app, **more)]}
    found = why(pod("p", **wish), *cluster)
    assert f"over {ZONE}, and the nodes of c count although they have no cards" in found.summary
    assert found.help[0].endswith(f"{advice} That leaves c out of the spread.")
    if labels and not more:
        assert why(pod("p", nodeSelector={"gpu": "yes"}, **wish), *cluster).verdict == "fits"


def test_a_zone_without_cards_is_not_blamed_when_the_cards_are_merely_full():
    cluster = node("a", [16], labels={ZONE: "a"}), node("plain", labels={ZONE: "c"})
    wish = pod("p", gpu=1, labels={"app": "p"}, topologySpreadConstraints=[spread({"app": "p"})])
    assert "only has to wait" in why(wish, *cluster, holder("h", "a", 0, 1)).summary


def test_a_nodes_figures_and_its_reason_describe_the_same_cluster():
    cluster = node("n", [16, 16]), holder("a", "n", 0, 16), holder("b", "n", 1, 16)
    never, waits = (why(pod("p", memory=size), *cluster) for size in ("24Gi", "8Gi"))
    assert (never.emptied, never.nearest[0].largest_free) == (True, "16Gi")
    assert "32Gi free, but at most 16Gi on one card" in never.nearest[0].reason
    assert (waits.emptied, waits.nearest[0].largest_free) == (False, "0Gi")
    assert "all booked" in waits.nearest[0].reason


@settings(max_examples=60)
@given(
    held=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5)), max_size=12),
    gib=st.integers(1, 30),
    count=st.integers(1, 3),
)
def test_the_allocator_agrees_with_each_verdict_and_each_size_that_is_advised(held, gib, count):
    nodes = [node("n0", [64, 16]), node("n1", [24, 24])]
    holders = [holder(f"h{i}", f"n{at // 2}", at % 2, size) for i, (at, size) in enumerate(held)]

    def placed(memory, *cluster):
        return bool(Desk(*cluster, pod("p", gpu=count, memory=memory)).node_of("p"))

    found = why(pod("p", gpu=count, memory=f"{gib}Gi"), *nodes, *holders)
    assert (found.verdict == "fits") == placed(f"{gib}Gi", *nodes, *holders)
    assert (found.verdict != "never") == placed(f"{gib}Gi", *nodes)
    for most in re.findall(r"at most (\d+)Gi of \S+\.$", "\n".join(found.help), re.M):
        assert placed(f"{most}Gi", *nodes, *holders)
        assert not placed(f"{int(most) * 1024 + 1}Mi", *nodes, *holders)


@pytest.mark.parametrize(
    ("cluster", "waiting", "free_and_stranded"),
    [
        ([node("n", [16])], [], [(16, 0)]),
        ([node("n", [16, 16]), holder("h", "n", 0, 10)], [], [(6, 6), (16, 0)]),
        ([node("n", [16]), holder("h", "n", 0, 10)], [{"memory": "6Gi"}], [(6, 0)]),
        ([node("n", [16, 16], cpu="4"), holder("h", "n", 0, 4, cpu=3)], [], [(12, 12), (16, 16)]),
        ([node("n", [80, 16]), holder("h", "n", 0, 40)], [], [(40, 0), (16, 0)]),
        ([node("n", [16], annotations=CORDONED), holder("h", "n", 0, 10)], [], [(0, 0)]),
        ([node("n", [16], unschedulable=True), holder("h", "n", 0, 10)], [], [(0, 0)]),
    ],
    ids=["idle", "too small", "wanted", "no CPU", "never of use", "closed card", "closed node"],
)
def test_free_memory_is_stranded_when_no_pod_could_use_it(cluster, waiting, free_and_stranded):
    needs = [read_pod(pod_object(pod("p", **wish))).needs for wish in waiting]
    uses = utilisation(Desk(*cluster).planner.snapshot, needs)
    assert [(use.free_mib / 1024, use.stranded_mib / 1024) for use in uses] == free_and_stranded


def test_outside_use_is_a_reason_to_wait_and_ending_it_is_advised():
    cluster = (
        node("n", [{"outsideMiB": 10240}]),
        node("small", [{"memoryMiB": 99, "outsideMiB": 9}]),
    )
    found = why(pod("p", memory="12Gi"), *cluster)
    assert (found.verdict, "processes outside gpuslice hold" in found.summary) == ("wait", True)
    assert found.help == [
        "Make room on node n: end the processes outside gpuslice that hold 10Gi of card 0 "
        "(nvidia-smi lists them).",
        "Ask for at most 6Gi of gpuslice.io/memory.",
    ]
    both = why(pod("p", memory="12Gi"), *cluster, holder("h", "n", 0, 5))
    assert both.help[0].endswith("(nvidia-smi lists them). Other pods must leave too.")
