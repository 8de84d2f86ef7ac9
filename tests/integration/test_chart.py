"""What the chart renders, and that k8s/ says the same. tests/kubelet runs it."""

import json
import re
import shutil
import tomllib

import pytest
import yaml

from gpuslice_core.dialects import DIALECTS
from tests.support import chart, downloads
from tests.support.world import ROOT, execute

K3S = {name: {"replicas": 1} for name in ("watcher", "allocator", "binder", "scheduler", "webhook")}
REDIS = "rediss://{}/0?ssl_ca_certs=/etc/gpuslice/redis/ca.crt"
SENTINELS = [f"sentinel-{i}.example.com:26379" for i in range(3)]
SHORT = "--set=redis.image.repository=redis"
USUAL = ["aliyun", "tencent"]
# Each folder of k8s/, and the values that it stands for.
TWINS = {
    "base": {},
    "overlays/dashboard": {},
    "overlays/gpu-operator": {"platform": "gpu-operator"},
    "overlays/k3s": {"platform": "k3s"} | K3S,
    "overlays/outside-redis": {
        "redis": {"external": {"url": REDIS.format("redis.example.com:6379")}}
    },
    "overlays/sentinel": {
        "redis": {"external": {"url": REDIS.format("mymaster"), "sentinels": SENTINELS}}
    },
    "components/autoscaling": {"scaler": {"enabled": True, "placeholders": True}},
    "components/scaler": {"scaler": {"enabled": True}},
    "components/answers": {"dashboard": {"answers": True}},
    "components/cert-manager": {"webhook": {"certManager": True}},
    "components/dashboard": {},
    "components/no-dashboard": {"dashboard": {"enabled": False}},
    "components/evict": {"agent": {"evict": True}},
    "components/kubernetes-1.30": {"scheduler": {"kubeScheduler": {"image": {"tag": "v1.30.3"}}}},
    "components/limits": {"agent": {"limits": "memory"}},
    "components/microk8s": {"agent": {"kubeletDir": "/var/snap/microk8s/common/var/lib/kubelet"}},
    "components/nvidia-runtime": {
        "runtimeClass": "nvidia",
        "agent": {"nodeSelector": {"nvidia.com/gpu.present": "true"}},
    },
    "components/privileged-agent": {"agent": {"privileged": True}},
    **{f"components/{name}": {"dialects": [*USUAL, name]} for name in ("hami", "kai", "nvidia")},
}


async def kustomize(programs, folder, **kustomization):
    """A user's own overlay, beside a copy of k8s/."""
    shutil.copytree(ROOT / "k8s", folder / "k8s")
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    return (await execute(programs / "kubectl", "kustomize", folder))[1]


def comparable(text):
    """Without the two ways to roll pods for new settings, or the order of named items."""
    text = re.sub(r"\b(settings|scheduler)-[a-z0-9]{10}\b", r"\1", text)
    text = re.sub(r".*(gpuslice.io/checksum|# Written by).*\n", "", text)

    def tidy(value):
        if isinstance(value, dict):
            return {key: tidy(item) for key, item in value.items()}
        if isinstance(value, list):
            named = all(isinstance(item, dict) and "name" in item for item in value)
            return [*map(tidy, sorted(value, key=lambda item: item["name"]) if named else value)]
        return "".join(value.split()) if isinstance(value, str) else value

    return tidy(chart.by_name(text))


def pod_spec(manifests, name):
    return manifests[name]["spec"]["template"]["spec"]


def test_each_folder_of_k8s_has_a_twin_in_the_chart_or_a_test_of_its_own():
    folders = {str(file.parent.relative_to(ROOT / "k8s")) for file in ROOT.glob("k8s/*/**/k*.yaml")}
    assert folders - TWINS.keys() == {"overlays/before-1.30", "components/one-namespace"}


@pytest.mark.parametrize("folder", TWINS)
async def test_k8s_and_the_chart_install_the_same(programs, tmp_path, folder):
    parts = {"resources": ["k8s"], "components": []}
    parts["components" if "components" in folder else "resources"] = [f"k8s/{folder}"]
    built = comparable(await kustomize(programs, tmp_path, **parts))
    del built["Namespace/gpuslice"]  # Helm has --create-namespace.
    _, rendered, _ = await chart.template(TWINS[folder], "--set=image.repository=gpuslice", SHORT)
    assert built == comparable(rendered)


async def test_an_overlay_of_ones_own_can_name_the_image_and_the_namespace(programs, tmp_path):
    text = await kustomize(
        programs,
        tmp_path,
        resources=["k8s/overlays/dashboard"],
        components=["k8s/components/one-namespace", "k8s/components/hami"],
        namespace="mine",
        images=[{"name": "gpuslice", "newName": "example.org/own", "newTag": "7"}],
    )
    values = {
        "image": {"repository": "example.org/own", "tag": "7"},
        "agent": {"namespace": "mine"},
        "dialects": [*USUAL, "hami"],
    }
    built = comparable(text)
    for name in (name for name in built if name.startswith("ValidatingAdmissionPolicy")):
        del built[name]["metadata"]["namespace"]  # kustomize does not know that they have none.
    labels = built.pop("Namespace/mine")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "privileged"
    assert built == comparable((await chart.template(values, "--namespace=mine", SHORT))[1])


async def test_a_dialects_hook_is_at_the_index_that_users_patch(programs, tmp_path):
    components = ["k8s/components/kai", "k8s/components/hami"]
    built = chart.by_name(
        await kustomize(programs, tmp_path, resources=["k8s"], components=components)
    )
    hooks = built["MutatingWebhookConfiguration/gpuslice"]["webhooks"]
    assert [hook["name"].partition(".")[0] for hook in hooks] == ["pods", "kai", "hami", "optional"]


@pytest.mark.parametrize("platform", chart.PLATFORMS)
async def test_each_preset_renders_the_same_every_time_and_the_api_server_accepts_it(
    bare, platform
):
    values = {"platform": platform, "dialects": list(DIALECTS)}
    values |= {"dashboard": {"answers": True}}
    values |= {"agent": {"namespace": "kube-system"}, "imagePullSecrets": ["pull"]}
    texts = [
        (await chart.template(values, "--namespace=kube-system", helm=version))[1]
        for version in (downloads.HELM_4, downloads.HELM_4, downloads.HELM_3)
    ]
    assert texts[0] == texts[1]
    assert chart.by_name(texts[0]) == chart.by_name(texts[2])
    assert all("." in host for host in re.findall(r'image: "([^/"]*)', texts[0])), "a short name"
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-")
    await bare.kubectl("create", *flags, stdin=texts[0])


async def test_the_presets_give_each_platform_what_it_needs():
    found = {name: await chart.render({"platform": name}) for name in chart.PLATFORMS}

    def having(test):
        return {name for name, manifests in found.items() if test(manifests)}

    def setting(name):
        return lambda manifests: name in json.dumps(manifests["ConfigMap/settings"])

    def agent_has(words):
        return lambda manifests: words in json.dumps(pod_spec(manifests, "DaemonSet/agent"))

    under_nvidia = {"gpu-operator", "k3s", "rke2", "openshift"}
    assert having(setting("RUNTIME_CLASS")) == having(agent_has("runtimeClassName")) == under_nvidia
    assert having(agent_has('"privileged"')) == {"gpu-operator", "rke2", "openshift", "gke", "eks"}
    assert having(setting("nvidia.com/gpu:NoSchedule")) == set(chart.PLATFORMS)
    assert having(setting("sku=gpu")) == {"aks"}
    assert having(lambda m: "65532" not in json.dumps(m)) == {"openshift"}
    assert having(lambda m: "securitycontextconstraints" in json.dumps(m)) == {"openshift"}
    assert found["gke"]["ConfigMap/agent-settings"]["data"]["GPUSLICE_HANDOVER"] == "devices"
    for name in ("Deployment/webhook", "NetworkPolicy/ingress"):
        assert re.findall("9443|10250", json.dumps(found["gke"][name]))[-1:] == ["10250"]
    for platform, port in {"generic": "9808", "gke": "10250", "eks": "9443"}.items():
        texts = json.dumps(found[platform]["Deployment/dashboard"])
        texts += json.dumps(found[platform]["NetworkPolicy/answers"])
        assert re.findall(r"\b(?:9443|9808|10250)\b", texts) == [port] * 3


@pytest.mark.parametrize("values", [{}, {"dashboard": {"answers": True}}], ids=["default", "open"])
async def test_only_dashboard_answers_opens_the_answers_to_every_user(values):
    found = await chart.render(values)
    (dashboard,) = pod_spec(found, "Deployment/dashboard")["containers"]
    names = {variable["name"] for variable in dashboard["env"]}
    assert "GPUSLICE_KEYED_ANSWERS_LISTEN" in names
    assert ("GPUSLICE_ANSWERS_LISTEN" in names) == ("RoleBinding/ask" in found) == bool(values)


async def test_a_value_wins_over_its_preset_even_if_it_is_empty_or_false():
    flags = [
        "runtimeClass=",
        "agent.privileged=false",
        "agent.nodeSelector.pool=a",
        "platform=rke2",
    ]
    flags += ["settings.GPUSLICE_POLICY=Spread"]
    flags += ["settings.GPUSLICE_AUDIT_INTERVAL=10000000", "gc.resources.limits.memory=1Gi"]
    for version in (downloads.HELM_3, downloads.HELM_4):
        values = {"gpuTolerations": [], "dialects": ["tencent"], "takeOver": ["a", "b"]}
        found = await chart.render(values, *(f"--set={flag}" for flag in flags), helm=version)
        agent = pod_spec(found, "DaemonSet/agent")
        assert agent["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
        assert not re.search('runtimeClassName|"privileged"', json.dumps(agent))
        assert found["ConfigMap/settings"]["data"] == {
            "GPUSLICE_AUDIT_INTERVAL": "10000000",
            "GPUSLICE_POLICY": "Spread",
            "GPUSLICE_PREEMPTION": "on",
            "GPUSLICE_REDIS_URL": "redis://redis:6379/0",
            "GPUSLICE_TAKE_OVER": "a b",
            "GPUSLICE_TOLERATION": "none",
        }
        assert (
            "--no-dialect=aliyun" in pod_spec(found, "Deployment/webhook")["containers"][0]["args"]
        )
        assert "aliyun" not in json.dumps(found["MutatingWebhookConfiguration/gpuslice"])
        (gc,) = pod_spec(found, "Deployment/gc")["containers"]
        assert gc["resources"] == {"limits": {"memory": "1Gi"}}


@pytest.mark.parametrize(
    ("version", "tag", "probe"),
    [
        ("v1.31.4-eks-2d5f260", "v1.31.4", "/readyz"),
        ("v1.33.5-gke.1080000", "v1.33.5", "/readyz"),
        ("v1.30.6+k3s1", "v1.30.6", "/healthz"),
        ("1.34", "v1.34.0", "/readyz"),
    ],
)
async def test_kube_scheduler_follows_the_clusters_version(version, tag, probe):
    for helm in (downloads.HELM_3, downloads.HELM_4):
        found = await chart.render({}, f"--kube-version={version}", helm=helm)
        _, scheduler = pod_spec(found, "Deployment/scheduler")["containers"]
        assert scheduler["image"] == f"registry.k8s.io/kube-scheduler:{tag}"
        assert scheduler["readinessProbe"]["httpGet"]["path"] == probe


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--set=platform=gek", "gke"),
        ("--set=platfrom=gke", "platfrom"),
        ("--set=agent.handovr=cdi", "handovr"),
        ("--set=dialects={hammi}", "hami"),
        ("--set=watcher.replicas=two", "replicas"),
        ("--set=settings.GPUSLICE_DRYRUN=true", "GPUSLICE_DRYRUN"),
        ("--set=settings.GPUSLICE_POLICY=spred", "spread"),
        ("--set=agent.settings.GPUSLICE_OVERUSE=kill", "evict"),
        ("--set=agent.settings.GPUSLICE_POLICY=pack", "GPUSLICE_POLICY"),
        ("--set=image.repository=example.org:5000/gpuslice:0.1.0", "repository"),
        ("--set=redis.image.tag=", "tag"),
        ("--set=redis.external.url=redis://user:secret@host", "url"),
        ("--set=redis.external.sentinels={a:1}", "url"),
        ("--kube-version=1.29.4", "1.30"),
    ],
)
async def test_a_mistyped_value_is_refused(flag, named):
    status, _, said = await chart.template({}, flag, check=False)
    assert (status, named in said) == (1, True), said


async def test_monitoring_carries_the_rules_and_the_dashboard_whole():
    wanted = {"podMonitor": True, "alerts": True, "grafanaDashboard": True}
    found = await chart.render({"monitoring": wanted | {"labels": {"release": "mine"}}})
    folder = ROOT / "monitoring"
    rules, monitor = found["PrometheusRule/gpuslice"], found["PodMonitor/gpuslice"]
    assert rules["spec"] == yaml.safe_load((folder / "alerts.yaml").read_text())
    (dashboard,) = found["ConfigMap/grafana-dashboard"]["data"].values()
    assert json.loads(dashboard) == json.loads((folder / "grafana.json").read_text())
    assert {each["metadata"]["labels"]["release"] for each in (rules, monitor)} == {"mine"}
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["gpuslice", "gpuslice-agent"]}


async def test_the_release_workflow_is_sound_and_one_version_is_named_everywhere(tmp_path):
    await execute(await downloads.actionlint(), ROOT / ".github/workflows/release.yaml")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    described = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())
    images = yaml.safe_load((ROOT / "k8s/base/kustomization.yaml").read_text())["images"]
    assert {described["version"], described["appVersion"], images[0]["newTag"]} == {version}
    helm = await downloads.helm()
    await execute(helm, "package", chart.CHART, f"--destination={tmp_path}")
    await execute(helm, "lint", "--strict", tmp_path / f"gpuslice-{version}.tgz")
