import json

import msgspec
import pytest

from gpuslice.cli import webhook
from gpuslice_core.admission import Rules, mutate, patch
from gpuslice_core.dialects import DIALECTS
from gpuslice_core.errors import InputError
from gpuslice_core.model.request import read_requests
from tests.support.builders import anti_affinity, container, node, pod
from tests.support.desk import Desk, pod_object
from tests.support.world import ROOT

ALL = Rules(tuple(DIALECTS), take_over=("jupyterhub-user-scheduler",))
CORE, BLOCKS = "tencent.com/vcuda-core", "tencent.com/vcuda-memory"
GPU, MEM, PERCENT, CORES = (
    f"nvidia.com/{name}" for name in ("gpu", "gpumem", "gpumem-percentage", "gpucores")
)


def admitted(rules=ALL, **spec):
    spec["limits"] = {key: str(value) for key, value in spec.get("limits", {}).items()}
    result, warnings = mutate(pod_object(pod("p", **spec)), rules)
    assert list(patch(result, mutate(result, rules)[0])) == [], "a second pass changed it"
    return result, " ".join(warnings)


@pytest.mark.parametrize(
    ("spec", "request_", "warning"),
    [
        ({"memory": "4Gi", "gpu": None}, (1, 4096, 0), ""),
        ({"limits": {"aliyun.com/gpu-mem": 3}}, (1, 3072, 0), ""),
        ({"limits": {"aliyun.com/gpu-mem": "3k"}}, (1, 3000 * 1024, 0), "is read as GiB"),
        ({"limits": {CORE: 10, BLOCKS: 30}}, (1, 7680, 10), "does not enforce"),
        ({"limits": {CORE: 200, BLOCKS: 30}}, (2, 0, 0), ""),
        ({"limits": {BLOCKS: 30}}, None, "gets no card"),
        ({"limits": {GPU: 2}}, (2, 0, 0), ""),
        ({"limits": {GPU: 2, MEM: "3k", CORES: 30}}, (2, 3000, 30), "does not enforce"),
        ({"limits": {MEM: 3000, PERCENT: 50}}, (1, 3000, 0), "does not enforce"),
        ({"limits": {PERCENT: 50, CORES: 20}}, (1, 0, 50), "50% of both"),
        ({"limits": {CORES: 20}}, (1, 0, 0), "a whole card"),
        ({"limits": {MEM: 1000, CORES: 150}}, (1, 1000, 100), "may still share"),
        ({"limits": {CORES: 100}}, (1, 0, 0), ""),
        ({"limits": {GPU: 1, "nvidia.com/priority": 1}}, (1, 0, 0), "priority has no effect"),
        ({"annotations": {"gpu-fraction": "0.07"}}, (1, 0, 7), ""),
        ({"annotations": {"gpu-fraction": "0.333"}}, (1, 0, 34), "rounded up"),
        (
            {"annotations": {"gpu-memory": "2000", "gpu-fraction-num-devices": "2"}},
            (2, 2000, 0),
            "",
        ),
    ],
)
def test_each_way_to_ask_becomes_our_request(spec, request_, warning):
    result, warnings = admitted(**spec)
    found = [(r.cards, r.memory_mib, r.compute) for r in read_requests(result.spec)]
    assert found == ([request_] if request_ else [])
    assert warning in warnings
    assert bool(warning) == bool(warnings)
    (main,) = result.spec.containers
    assert all(key.startswith("gpuslice.io/") for key in main.resources.limits)
    assert main.resources.requests == main.resources.limits


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"memory": 4096}, "Is the unit missing"),
        ({"compute": 101}, "from 1 to 100"),
        ({"memory": "1Gi", "gpu": 0}, "not for a number of cards"),
        ({"gpu": 1, "nodeName": "n1"}, "nodeName"),
        ({"gpu": 1, "schedulerName": "volcano"}, "--take-over"),
        ({"gpu": 1, "annotations": {"gpuslice.io/policy": "best"}}, "Use one of"),
        ({"gpu": 1, "annotations": {"gpuslice.io/caps": "torch"}}, "pytorch"),
        ({"limits": {CORE: 150}}, "multiple of 100"),
        ({"limits": {CORE: 10}}, "needs tencent.com/vcuda-memory"),
        ({"limits": {"aliyun.com/gpu-mem": "500m"}}, "whole number"),
        ({"limits": {"aliyun.com/gpu-mem": 1, CORE: 100}}, "Keep to one"),
        ({"gpu": 1, "limits": {"aliyun.com/gpu-mem": 1}}, "and for gpuslice.io/"),
        ({"limits": {PERCENT: 101}}, "0 to 100"),
        ({"limits": {GPU: 1}, "annotations": {"nvidia.com/vgpu-mode": "mig"}}, "no MIG"),
        ({"annotations": {"gpu-fraction": "1"}}, "between 0 and 1"),
        ({"annotations": {"gpu-fraction": "NaN"}}, "between 0 and 1"),
        ({"limits": {GPU: 1}, "annotations": {"gpu-memory": "1"}}, "only one of"),
        ({"annotations": {"gpu-memory": "1", "gpu-fraction-container-name": "x"}}, "no such"),
    ],
)
def test_what_can_never_work_is_refused_in_plain_words(spec, words):
    with pytest.raises(InputError, match=words):
        admitted(**spec)


def test_a_misspelt_annotation_gets_a_warning():
    keys = ("model", "policy", "simulated-seconds", "woken")
    _, warnings = admitted(gpu=1, annotations={f"gpuslice.io/{key}": "pack" for key in keys})
    assert warnings.endswith("gpuslice.io/model means nothing. Did you mean gpuslice.io/models?")
    assert warnings.count("Did you mean") == 1


def test_a_zero_asks_for_nothing_and_conflicts_with_nothing():
    usual = Rules(("aliyun", "tencent"))
    assert read_requests(admitted(usual, limits={"aliyun.com/gpu-mem": 3, GPU: 0})[0].spec)
    theirs, _ = admitted(usual, limits={CORE: 0, GPU: 1}, schedulerName="other")
    assert (theirs.spec.scheduler_name, theirs.metadata.annotations) == ("other", {})


def test_hamis_memory_is_not_silently_dropped_when_only_whole_cards_are_translated():
    with pytest.raises(InputError, match="--dialect"):
        admitted(Rules(("nvidia",)), limits={GPU: 1, MEM: 3000})


@pytest.mark.parametrize(
    ("named", "spec", "lane"),
    [
        ("default-scheduler", {}, "gpuslice"),
        ("jupyterhub-user-scheduler", {}, "gpuslice"),
        ("hami-scheduler", {}, "gpuslice"),
        ("gpuslice", {"affinity": anti_affinity({"a": "b"})}, "gpuslice-kube"),
        ("gpuslice-kube", {}, "gpuslice-kube"),
    ],
)
def test_a_pod_is_routed_to_the_lane_that_it_needs(named, spec, lane):
    assert admitted(gpu=1, schedulerName=named, **spec)[0].spec.scheduler_name == lane


def test_the_original_is_kept_and_the_unit_and_runtime_class_are_the_operators():
    rules = Rules(("aliyun",), unit_mib=1, runtime_class="nvidia")
    starter = container("init", limits={"aliyun.com/gpu-mem": "512"})
    result, _ = admitted(rules, initContainers=[starter])
    assert (read_requests(result.spec)[0].memory_mib, result.spec.runtime_class_name) == (
        512,
        "nvidia",
    )
    assert json.loads(result.metadata.annotations["gpuslice.io/original"]) == {
        "dialect": "aliyun",
        "containers": {"init": {"aliyun.com/gpu-mem": "512"}},
    }
    assert admitted(rules, gpu=1, runtimeClassName="own")[0].spec.runtime_class_name == "own"


@pytest.mark.parametrize(
    ("selection", "card"),
    [
        ({"use-gputype": "a10"}, "n-1"),
        ({"use-gputype": "A10", "nouse-gputype": "A100"}, "n-2"),
        ({"use-gputype": "NVIDIA-Tesla"}, "n-0"),
        ({"use-gpuuuid": "x, n-2"}, "n-2"),
        ({"nouse-gpuuuid": "n-0,n-1"}, "n-2"),
    ],
)
def test_hamis_selection_annotations_select_the_same_cards(selection, card):
    annotations = {f"nvidia.com/{key}": value for key, value in selection.items()}
    result, _ = admitted(limits={GPU: 1}, annotations=annotations)
    models = [{"model": name} for name in ("Tesla T4", "NVIDIA A100", "NVIDIA A10")]
    assert Desk(node("n", models), msgspec.to_builtins(result) | {"kind": "Pod"}).cards("p") == [
        card
    ]


def test_the_flag_and_the_manifests_know_every_dialect():
    assert list(webhook.DIALECTS) == list(DIALECTS)
    for name, dialect in DIALECTS.items():
        own = ROOT / f"k8s/components/{name}/kustomization.yaml"
        text = (own if own.exists() else ROOT / "k8s/base/admission.yaml").read_text()
        assert all(f"'{key}'" in text for key in dialect.resources + dialect.annotations)


def test_gpushares_count_is_not_translated_and_gets_a_warning():
    _, warnings = admitted(limits={"aliyun.com/gpu-mem": 3, "aliyun.com/gpu-count": 1})
    assert "Remove aliyun.com/gpu-count" in warnings
