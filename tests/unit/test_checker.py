"""The checker judges the other tests, so it must be able to fail."""

import pytest

from tests.chaos.judge import Judge
from tests.chaos.pod_rules import RuleJudge, storage
from tests.support import checker, neighbours
from tests.support.builders import HOST, ZONE, anti_affinity, holder, mounts, node, pod, spread

CLAIMS = neighbours.bound_claims(list(storage("default")))
WEB = {"labels": {"app": "web"}}
SOLO = {"volumes": mounts("solo")}
BY_HOST, BY_ZONE = (WEB | {"affinity": anti_affinity(WEB["labels"], key)} for key in (HOST, ZONE))
SPREAD = WEB | {"topologySpreadConstraints": [spread(WEB["labels"])]}


def live(*pods):
    return [pod | {"status": {}} for pod in pods]


def test_it_sees_an_overbooked_card_and_an_overbooked_node():
    nodes = [node("n", [16, 16], cpu="3")]
    assert not checker.overbooked(nodes, live(holder("a", "n", 0, 9), holder("b", "n", 1, 9)))
    assert checker.overbooked(nodes, live(holder("a", "n", 0, 9), holder("b", "n", 0, 9)))
    assert checker.overbooked(nodes, live(*(pod(name, cpu=2, nodeName="n") for name in "ab")))


def test_it_sees_a_pod_that_waits_needlessly():
    pods = live(holder("a", "n", 0, 9), pod("fits", memory="7Gi"), pod("not", memory="8Gi"))
    assert checker.waiting_but_fitting([node("n", [16])], pods) == ["fits"]


def nominated(uid, state):
    cards = {"n-0": {"memoryMiB": 16 * 1024, "compute": 0}}
    return [("n", uid, {"state": state, "booking": {"pod": uid, "cards": cards}})]


def born(second, name, **more):
    identity = {"uid": name, "creationTimestamp": f"2026-01-01T00:00:0{second}Z"}
    return pod(name, metadata=identity, **more)


def test_a_nomination_excuses_only_the_pods_that_it_binds():
    pods = live(
        holder("a", "n", 0, 9),
        born(1, "older", memory="1Gi"),
        born(2, "large", memory="16Gi"),
        born(3, "younger", memory="1Gi"),
        born(1, "lower", memory="1Gi", priority=-1),
    )

    def fitting(state):
        return set(checker.waiting_but_fitting([node("n", [16])], pods, nominated("large", state)))

    assert fitting("soft") == {"older", "younger", "lower"}
    assert fitting("draining") == {"older", "younger"}
    assert fitting("firm") == {"older"}


def test_it_sees_a_leaked_nomination():
    nodes, kept, index = [node("n", [16])], nominated("a", "firm"), {"a": "n"}
    pods = [born(1, "a") | {"status": {"nominatedNodeName": "n"}}]
    assert not checker.leaked_nominations(nodes, pods, kept, index)
    assert checker.leaked_nominations(nodes, [], kept, index)
    assert checker.leaked_nominations([], pods, kept, index)
    assert checker.leaked_nominations(nodes, pods, [], index)
    assert checker.leaked_nominations(nodes, pods, [], {})


def test_it_sees_a_pod_that_got_less_than_it_asked_for():
    short = holder("short", "n", 0, 4)
    short["spec"]["containers"][0]["resources"]["limits"]["gpuslice.io/memory"] = "8Gi"
    pods = live(short, holder("right", "n", 0, 4))
    assert checker.misassigned([node("n", [16])], pods) == ["short"]


def test_the_chaos_judge_sees_a_passing_overbooking_and_a_wrongful_deletion():
    def at(version, manifest):
        manifest["metadata"]["resourceVersion"] = str(version)
        return {"status": {}} | manifest

    judge = Judge("", None, "")
    judge.see_node(at(1, node("n", [16])), gone=False)
    for version, name in ((2, "a"), (3, "b")):
        judge.see_pod(at(version, holder(name, "n", 0, 9)), gone=False)
    judge.see_node(at(5, node("n", [16])), gone=True)  # This watch is ahead of the other.
    for version, name in ((4, "b"), (6, "a")):
        judge.see_pod(at(version, holder(name, "n", 0, 9)), gone=True)
    assert [fault.split(":")[0] for fault in judge.faults] == ["b overbooked n"]
    assert judge.wrongly_ended() == ["b was ended while n existed"]


def test_it_sees_a_mark_only_on_a_pod_that_has_not_finished():
    mark = {"conditions": [{"type": "gpuslice.io/Preempted", "message": "Preempted by x/y"}]}
    pods = [
        pod("stays") | {"status": mark},
        pod("stops", metadata={"deletionTimestamp": "now"}) | {"status": mark},
        pod("finished") | {"status": mark | {"phase": "Succeeded"}},
    ]
    assert checker.marked([*pods, *live(pod("plain"))]) == ["stays", "stops"]


def zoned(name, gpus=()):
    return node(name, gpus, labels={ZONE: name[0]})


@pytest.mark.parametrize(
    ("running", "waiting", "places"),
    [
        ({}, {"volumes": mounts("y")}, {"y1"}),
        ({}, SOLO, {"x1", "x2", "y1"}),
        (SOLO, SOLO, set()),
        ({"volumes": mounts("x")}, {"volumes": mounts("x")}, {"x1", "x2"}),
        (WEB, BY_HOST, {"x2", "y1"}),
        (BY_ZONE, WEB, {"y1"}),
        (BY_ZONE | {"namespace": "other"}, BY_ZONE, {"x1", "x2", "y1"}),
        (SPREAD, SPREAD, {"y1"}),
        (SPREAD | {"metadata": {"deletionTimestamp": "now"}}, SPREAD, {"x1", "x2", "y1"}),
    ],
)
def test_a_pod_waits_needlessly_only_for_a_node_that_its_rules_allow(running, waiting, places):
    names, pods = ("x1", "x2", "y1"), live(pod("a", nodeName="x1", **running))

    def fits_with_a_card_on(roomy):
        nodes = [zoned(name, [16] * (name == roomy)) for name in names]
        return checker.waiting_but_fitting(
            nodes, pods + live(pod("b", gpu=1, **waiting)), (), CLAIMS
        )

    assert set(filter(fits_with_a_card_on, names)) == places


def test_a_nominee_repels_the_pods_that_its_nomination_binds():
    pods = live(born(1, "first", **BY_HOST), born(2, "rival", **WEB), born(3, "other"))
    fitting = checker.waiting_but_fitting([node("n", [16])], pods, nominated("first", "firm"))
    assert set(fitting) == {"first", "other"}


class Story:
    """Four nodes in three zones, and the pods a, b and c."""

    def __init__(self, **specs):
        self.now, self.specs = 0, specs
        self.judge = RuleJudge(lambda: self.now)
        self.judge.claims = CLAIMS
        for name in ("x1", "x2", "y1", "z1"):
            self.judge.see_node(zoned(name), gone=False)
        self.bind(**dict.fromkeys(specs, ""))

    def bind(self, after=1, phase="Running", metadata=None, **nodes):
        self.now += after
        for name, on in nodes.items():
            found = pod(name, nodeName=on, metadata=metadata, **self.specs[name])
            self.judge.see_pod(found | {"status": {"phase": phase}}, gone=False)
        return self

    def remove(self, name, after=1, for_good=False):
        self.now += after
        for gone in [True] if for_good else [True, False]:
            self.judge.see_node(zoned(name), gone)
        return self

    def complaints(self):
        return " ".join(self.judge.violations())


def test_the_chaos_judge_sees_a_volume_out_of_reach():
    in_y = {"volumes": mounts("y")}
    assert not Story(a=in_y).bind(a="y1").complaints()
    assert "cannot mount" in Story(a=in_y).bind(a="x1").complaints()


@pytest.mark.parametrize(
    ("first", "second", "near", "complaint"),
    [
        (SOLO, SOLO, "y1", "ReadWriteOncePod"),
        (BY_ZONE, WEB, "x2", "anti-affinity"),
        (WEB, BY_ZONE, "x2", "anti-affinity"),
    ],
)
def test_the_chaos_judge_sees_rivals_unless_a_node_was_away(first, second, near, complaint):
    def story():
        return Story(a=first, b=second).bind(a="x1")

    assert complaint in story().bind(b=near).complaints()
    stopping = {"deletionTimestamp": "now"}
    assert complaint in story().bind(a="x1", metadata=stopping).bind(b=near).complaints()
    assert not story().bind(a="x1", phase="Succeeded").bind(b=near).complaints()
    for name in ("x1", near):  # The second may have been reserved first.
        assert not story().remove(name).bind(b=near, after=100).complaints()
        assert not story().bind(b=near).remove(name, for_good=True).complaints()
        assert complaint in story().bind(b=near).remove(name, after=100).complaints()
    assert complaint in story().remove("z1").bind(b=near).complaints()
    assert complaint in story().remove("x1").bind(b="x1").complaints()


def test_the_chaos_judge_lets_rivals_run_in_different_domains():
    assert not Story(a=BY_HOST, b=BY_HOST).bind(a="x1", b="x2").complaints()
    assert not Story(a=BY_ZONE, b=BY_ZONE).bind(a="x1", b="y1").complaints()


def test_the_chaos_judge_sees_a_spread_that_no_reservations_could_have_evened():
    def story(replicas="abc"):
        return Story(**dict.fromkeys(replicas, SPREAD)).bind(a="x1")

    assert not story().bind(b="y1", c="z1").complaints()
    assert "made 2 of 3" in story().bind(b="x2").complaints()
    assert not story("abcd").bind(b="x2").complaints()  # c and d may be reserved in y and z.
    assert not story().remove("z1", for_good=True).bind(b="x2").complaints()
    assert not story().remove("x1").bind(b="x2").complaints()
    assert not story().bind(a="x1", metadata={"deletionTimestamp": "now"}).bind(b="x2").complaints()
