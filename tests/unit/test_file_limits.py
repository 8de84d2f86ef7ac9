"""Files that are too large, too deep or too clever are refused, whichever flag names them."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from gpuslice.local import documents, manifests, saved, table, trace
from gpuslice.simulate import pod_files
from gpuslice_core.errors import InputError
from tests.support.builders import node, node_affinity, pod, workload
from tests.support.simulator import Simulator
from tests.support.world import ROOT

JOBS = ROOT / "examples/simulate/jobs.csv"
NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"
DIGITS = "9" * 5000
CAPPED = 'ulimit -v 2000000 && exec "$@"'


@pytest.fixture
def simulate(tmp_path):
    return Simulator(tmp_path)


def multiplying(first, repeat):
    levels = (f"l{n + 1}: &l{n + 1} {repeat.format(', '.join([f'*l{n}'] * 9))}" for n in range(30))
    return "\n".join([f"l0: &l0 {first}", *levels])


def reading(path):
    """The flags of each command that takes a file of manifests."""
    few = [pod("p", gpu=1)]
    return [
        {"nodes": "1:1x16Gi", "pods": path},
        {"nodes": "1:1x16Gi", "pods": path.parent},
        {"nodes": path, "pods": few},
        {"nodes": "1:1x16Gi", "pods": few, "buy": path},
        {"nodes": "1:1x16Gi", "jobs": JOBS, "teams": path},
        {"command": "up", "nodes": path},
    ]


BAD = {
    "deep flow": ("a: " + "[" * 600 + "]" * 600, "100 levels"),
    "deep block": ("".join(f"{' ' * n}a:\n" for n in range(600)), "100 levels"),
    "deep JSON": ('{"a":' * 600 + "1" + "}" * 600, "100 levels"),
    "endless JSON": ("[" * 100_000, "100 levels"),
    "deep aliases": ("- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(600)), "100 l"),
    "itself": ("a: &a {b: *a}", "line 1: The alias 'a'"),
    "multiplying": (multiplying("[x]", "[{}]"), "8000000 keys and values"),
    "merging": (multiplying("{a: b}", "{{<<: [{}]}}"), "8000000 keys and values"),
    "long text": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 300}]", "256 MiB"),
    "digits": (f"a: {DIGITS}", "100 digits"),
    "digits in JSON": (f'{{"a": {DIGITS}}}', "100 digits"),
    "fewer digits in JSON": (f'{{"a": {DIGITS[:200]}}}', "100 digits"),
    "base 60": ("a: 1" + ":59" * 5000, "100 digits"),
    "tag": ("a: !!int x", "'x' is not a valid int"),
    "template": ("a: {{ .Values.a }}", "a template"),
    "no separator": ("kind: Pod\nkind: Pod", "line 2: The key 'kind' comes twice"),
    "latin-1": ("a: é".encode("latin-1"), "Save it as UTF-8"),
    "tab": ("a:\n\tb: 1", "line 2 is indented with a tab"),
    "fence": ("```yaml\na: 1\n```", "line 1 is the fence of a Markdown block"),
    "no-break space": ("# Pod\na:\xa01\nb: 2", "line 2 has a no-break space"),
    "no-break indent": ("a:\n\xa0\xa0b: 2", "line 2: The key '\\xa0\\xa0b' has a no-break space"),
    "prose": ("error: [\n", "at line 2"),
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_bad_yaml_is_refused_with_its_limit_by_every_flag(simulate, content, cause):
    for flags in reading(path := simulate.file(content)):
        assert f"{path}" in (said := simulate.refusal(**flags))
        assert cause in said


@pytest.fixture
def huge(tmp_path):
    def sparse(name):
        with (tmp_path / name).open("wb") as file:
            file.truncate(3 * 10**9)
        return tmp_path / name

    return sparse


def test_a_file_of_3_gb_is_refused_by_every_flag(simulate, huge):
    for flags in reading(huge("huge.yaml")):
        assert "larger than 256 MiB" in simulate.refusal(**flags)
    big, nodes = huge("huge.csv"), simulate.file(NODES + "n,1,1,1,T4", ".csv")
    for flags in (
        {"nodes": nodes, "pods": big},
        {"nodes": nodes, "jobs": big},
        {"nodes": big, "jobs": JOBS},
        {"command": "replay", "nodes": nodes, "pods": big},
        {"command": "replay", "nodes": big, "pods": big},
    ):
        assert "larger than 64 MiB" in simulate.refusal(**flags)


def test_a_file_without_an_end_is_refused_in_2_gb_of_memory():
    command = [sys.executable, "-m", "gpuslice", "simulate", "--nodes=/dev/zero", f"--jobs={JOBS}"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each of its threads reserves memory.
    done = subprocess.run(["sh", "-c", CAPPED, "sh", *command], capture_output=True, env=env)
    assert (done.returncode, b"larger than 256 MiB" in done.stderr) == (2, True)


def test_running_out_of_memory_is_a_refusal(simulate, monkeypatch):
    monkeypatch.setattr(documents, "read_bytes", lambda *_: bytes(2**60))
    for flags in reading(simulate.file("")):
        assert "needs more memory than this process may have" in simulate.refusal(**flags)


@pytest.mark.parametrize("replicas", [float("inf"), float("nan"), -1, 2.5, 10**30, DIGITS, [1]])
def test_replicas_must_be_a_count(simulate, replicas):
    web = workload("Deployment", "web", pod("", gpu=1), replicas=replicas)
    said = simulate.refusal(nodes="1:1x16Gi", pods=[web])
    assert "Deployment 1: replicas is " in said
    assert "the limit of 200000" in said


def test_limits_hold_for_all_files_together(simulate, tmp_path, monkeypatch):
    for name in "ab":
        simulate.file([workload("Deployment", name, pod("", gpu=1), replicas=150_000)])
    flags = {"nodes": "1:1x16Gi", "pods": tmp_path}
    assert "the limit of 200000 pods" in simulate.refusal(**flags)
    documents.read(tmp_path / "0.yaml", one := documents.Tally())
    monkeypatch.setattr(documents, "MAX_VALUES", one.values + 1)
    assert "1.yaml: The input passes the limit" in simulate.refusal(**flags)
    monkeypatch.setattr(pod_files, "MAX_FILES", 1)
    assert "more than 1 manifests" in simulate.refusal(**flags)


def test_numbers_in_other_places_meet_a_limit(simulate):
    labels = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.memory": DIGITS}
    few = [pod("p", gpu=1)]
    assert "100 digits" in simulate.refusal(nodes=[node("n", labels=labels)], pods=few)
    assert "node 1: 'inf' is not a" in simulate.refusal(nodes=[node("n", cpu=1e999)], pods=few)
    assert "Give NODES:" in simulate.refusal(nodes=f"{DIGITS}:1x16Gi", pods=few)
    many = [node(f"n{i}") for i in range(2)]
    assert "10000 nodes" in simulate.refusal(
        nodes=(f"{manifests.MAX_NODES - 1}:0x1Gi", many), pods=few
    )
    keen = node_affinity(preferred=[{"weight": 10**30, "preference": {}}])
    said = simulate.refusal(nodes="1:1x16Gi", pods=[pod("p", gpu=1, affinity=keen)])
    assert "limit of 100" in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{PODS}p,{DIGITS},1,1,1", "from 0 to 1000000000000"),
        (PODS + "," * 200_000, "131072 characters"),
        (PODS + "\n" * table.MAX_LINES, "500000 lines"),
        (PODS.strip() + "".join(f",c{n}" for n in range(300)), "256 columns"),
    ],
    ids=["digits", "width", "length", "columns"],
)
def test_a_csv_meets_its_limits(simulate, text, cause):
    with pytest.raises(InputError, match=cause):
        trace.read_pods(simulate.file(text, ".csv"))


ANCHORS = """
- &base {name: &name a, on: yes, sizes: &sizes [0x10, 1_000, 1.5, "2", !!str 3]}
- {<<: *base, name: b, again: *sizes}
- {first: 1, <<: [{first: 2, x: 1}, {x: 2, y: *name}]}
- &base {text: "a\\u00e9", block: [2026-01-01x]}
- *base
"""


def test_ordinary_anchors_read_as_pyyaml_reads_them(simulate):
    (found,) = documents.read(simulate.file(ANCHORS))
    assert found[:3] == yaml.safe_load(
        ANCHORS.replace("on:", "'on':").partition("- &base {text")[0]
    )
    assert found[4] == found[3] != found[0]


def test_manifests_as_people_save_them_read_like_clean_ones(simulate):
    pods = [pod("a", memory="4Gi", annotations={"note": "é"}), pod("b", gpu=1)]
    text = yaml.safe_dump_all(pods, allow_unicode=True)
    for content in (
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        text.encode("utf-16"),  # As PowerShell redirects it.
        json.dumps({"items": pods}, indent="\t").encode("utf-16"),
        json.dumps(pods),
        f"# Pods\n---\n---\n{text}...\n",
        text.replace("'1'", "1").replace("spec:\n", "spec:\n  tolerations:\n"),
    ):
        assert list(saved.objects(simulate.file(content))) == pods


def test_an_editors_hidden_files_in_a_folder_are_not_read(simulate, tmp_path):
    simulate.file([pod("p", gpu=1)])
    (tmp_path / "._0.yaml").write_bytes(b"\0\5\x16\7")
    assert simulate.report(nodes="1:1x16Gi", pods=tmp_path)["placed"] == 1


BELL = "a\x07"
BY_LABELS = {"kind": "Node", "metadata": {"name": BELL, "labels": {"nvidia.com/gpu.count": "1"}}}


def test_control_characters_in_a_file_do_not_reach_the_terminal(simulate):
    columns = simulate.file(f"submit_time,duration,team,cards,{BELL},{BELL}\n", ".csv")
    for said in (
        simulate.refusal(nodes=[BY_LABELS], pods=[pod("p", gpu=1)]),
        simulate.refusal(nodes="1:1x16Gi", pods=[pod("p", limits={f"gpuslice.io/{BELL}": "1"})]),
        simulate.refusal(nodes="1:1x16Gi", jobs=columns),
    ):
        assert ("a\\x07" in said, BELL in said) == (True, False), said


def test_a_pod_without_containers_is_refused(simulate):
    empty = pod("p", annotations={"gpu-fraction": "0.5"}, containers=[])
    assert "pod 1: It has no container" in simulate.refusal(nodes="1:1x16Gi", pods=[empty])
