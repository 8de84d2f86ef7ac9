import os
import sys
from types import SimpleNamespace

import pytest

from gpuslice.agent import admission, plugin, sampling, wire_pb2
from gpuslice.agent.discovery import Found
from gpuslice.agent.grant import grant
from gpuslice.agent.handover import Edits, Handover
from gpuslice.agent.kubelet import Listed
from gpuslice.agent.limits import impose
from gpuslice.agent.view import SLOTS_PER_CARD
from gpuslice_core.errors import InputError
from gpuslice_core.model.assignment import Share
from gpuslice_core.model.inventory import MAX_CARDS, Card
from gpuslice_core.model.report import Limits
from tests.support.builders import holder, pod
from tests.support.desk import pod_object
from tests.support.gpus import Gpus
from tests.support.needs import require
from tests.support.world import execute

CARDS = (Card("n-0", 0, "T4", 16000, True), Card("n-1", 3, "A10", 24000, True))
FOUND = Found(CARDS, {"n-0": 16384, "n-1": 24576}, handover=Handover("cdi", "nvidia.com/gpu"))
UID = "0a1b2c3d-0000-4000-8000-123456789abc"


def listed(name, *served):
    return Listed("default", name, frozenset(served))


def names(pods, known, served=(), slots=1):
    found = admission.candidates(map(pod_object, pods), known, served, slots)
    return [candidate.pod.metadata.name for candidate in found]


def test_the_device_list_does_not_grow_with_memory_and_stays_far_below_the_kubelets_limit():
    assert len(plugin.device_list(8 * SLOTS_PER_CARD)) < 50_000
    assert len(plugin.device_list(MAX_CARDS * SLOTS_PER_CARD)) < 4 * 2**20 / 10


def test_only_a_pod_that_the_kubelet_lists_and_has_not_served_is_a_candidate():
    pods = [pod(name, memory="1Gi") for name in ("unknown", "served", "this")] + [pod("cpu")]
    known = [listed("served", "main"), listed("this"), listed("cpu"), listed("static")]
    assert names(pods, known, {("served", "main")}) == ["this"]


def test_a_pod_that_only_shares_its_name_with_a_served_one_is_no_candidate():
    pods = [pod("a", memory="1Gi"), pod("b", memory="1Gi")]
    assert names(pods, [listed("a", "main"), listed("b")], {("old-uid", "main")}) == ["b"]


def test_two_pods_that_could_be_meant_are_both_named_so_that_neither_is_guessed():
    pods = [pod("refused", memory="1Gi"), pod("next", memory="2Gi"), pod("wide", gpu=2)]
    assert names(pods, [listed("refused"), listed("next"), listed("wide")]) == ["refused", "next"]


def test_an_assignment_that_is_less_than_the_request_is_refused():
    short = holder("a", "n", 0, 4)
    short["spec"]["containers"][0]["resources"]["limits"]["gpuslice.io/gpu"] = "2"
    with pytest.raises(InputError, match="does not give main 4Gi on each of 2 cards"):
        admission.vouch(pod_object(short), [], set(), CARDS)


def test_only_neighbours_that_hold_their_cards_count_against_a_grant():
    new, other = pod_object(holder("a", "n", 0, 9)), pod_object(holder("b", "n", 0, 9))
    assert admission.vouch(new, [new, other], set(), CARDS)
    with pytest.raises(InputError, match="would overbook n-0"):
        admission.vouch(new, [new, other], {("b", "main")}, CARDS)


def test_terms_that_a_power_cut_has_emptied_are_a_refusal_that_names_their_folder(tmp_path):
    settings, terms = SimpleNamespace(limits_dir=tmp_path), impose.Terms(Limits.OFF, ())
    admitted = Edits({}), pod_object(pod("p", memory="1Gi")), "main", terms, settings
    assert impose.impose(*admitted) == Edits({})
    (tmp_path / "p/main/terms.json").write_text("")
    with pytest.raises(InputError, match=r"/p/main is damaged"):
        impose.impose(*admitted)


def test_cdi_names_the_cards_and_figures_are_safe_on_each_of_them():
    assignment = {"main": (Share("n-0", 4000, 25), Share("n-1", 6000, 25))}
    settings = SimpleNamespace(unit_mib=1024)
    env, devices, *_ = grant(assignment, "main", ["tensorflow"], FOUND, settings)
    assert devices == ["nvidia.com/gpu=n-0", "nvidia.com/gpu=n-1"]
    assert env == {
        "NVIDIA_VISIBLE_DEVICES": "void",
        "GPUSLICE_MEMORY_MIB": "4000",
        "GPUSLICE_MEMORY_FRACTION": "0.2441",
        "GPUSLICE_COMPUTE": "25",
        "GPU_PORTION": "0.2441",
        "RUNAI_NUM_OF_GPUS": "0.2441",
        "ALIYUN_COM_GPU_MEM_IDX": "0,3",
        "ALIYUN_COM_GPU_MEM_CONTAINER": "3",
        "ALIYUN_COM_GPU_MEM_POD": "3",
        "ALIYUN_COM_GPU_MEM_DEV": "24",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    # The kubelet reads them from field 5.
    response = wire_pb2.ContainerResponse(cdi_devices=[{"name": "x"}])
    assert response.SerializeToString() == b"\x2a\x03\x0a\x01x"


@pytest.mark.parametrize(("model", "device"), [("Orin (nvgpu)", "0"), ("NVIDIA GB10", "u")])
def test_a_jetson_with_nvml_is_handed_over_by_its_index(model, device):
    found = Found((Card("u", 0, model, 4000, True, shared_memory=True),), {"u": 8000})
    settings = SimpleNamespace(unit_mib=1024)
    env, *_ = grant({"main": (Share("u", 1000, 0),)}, "main", [], found, settings)
    assert env["NVIDIA_VISIBLE_DEVICES"] == device


@pytest.mark.parametrize(
    "cgroup",
    [
        f"4:memory:/kubepods/burstable/pod{UID}/{'e' * 64}",
        f"0::/../../kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-{'e' * 64}.scope",
    ],
)
def test_a_process_is_traced_to_its_pod_under_either_cgroup_driver(tmp_path, cgroup):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(cgroup)
    assert sampling.ids_of_process(7, tmp_path) == [UID, "e" * 64]
    assert sampling.ids_of_process(8, tmp_path) is None


async def test_a_card_that_spoils_nvmls_event_set_does_not_silence_the_others(tmp_path):
    require("cc")
    (gpus := Gpus(tmp_path)).set_cards(16, {"mode": "spoiler"})
    gpus.report("xid", 0, 48)
    script = (
        "from gpuslice.agent.nvml import Nvml; n = Nvml(); n.read(); n.read(); print(*n.xids())"
    )
    _, out, _ = await execute(sys.executable, "-c", script, env=os.environ | gpus.env)
    assert out.splitlines()[-1] == "('GPU-0', 48)"
