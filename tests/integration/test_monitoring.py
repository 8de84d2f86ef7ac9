"""The alert rules and the Grafana dashboard, against real promtool and a real Prometheus."""

import json
import re
import signal
from contextlib import asynccontextmanager

import aiohttp
import prometheus_client
import pytest
import yaml

from gpuslice.agent import sampling, usage
from gpuslice.agent.limits import inspector
from gpuslice.local.ports import free_port
from tests.support import downloads
from tests.support.builders import container, node, pod
from tests.support.needs import require
from tests.support.world import ROOT, eventually, execute

FOLDER = ROOT / "monitoring"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
PANELS = json.loads((FOLDER / "grafana.json").read_text())["panels"]
SERVICES = ("watcher", "allocator", "binder", "gc")
GIB = 2**30


@asynccontextmanager
async def prometheus(world, folder, job):
    """Runs this scrape job, and yields a way to ask for the values of an expression."""
    program = await downloads.prometheus()
    config, address = folder / "config.yaml", f"127.0.0.1:{free_port()}"
    config.write_text(yaml.safe_dump({"scrape_configs": [job | {"scrape_interval": "1s"}]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data"]
    world.cluster.run("prometheus", program, [*flags, f"--web.listen-address={address}"])

    async def query(expression):
        url, form = f"http://{address}/api/v1/query", {"query": expression}
        try:
            async with aiohttp.request("POST", url, data=form) as reply:
                assert reply.ok, (expression, await reply.text())
                return [float(each["value"][1]) for each in (await reply.json())["data"]["result"]]
        except aiohttp.ClientError:
            return []

    yield query
    await world.stop("prometheus")


@pytest.fixture
def agent_port():
    """The agent needs a kubelet. So these are its own metrics, with one sample each."""
    registry, port = prometheus_client.CollectorRegistry(), free_port()
    of_use = usage.USED, usage.BOOKED, usage.OVERUSE, usage.STRAY, usage.EVICTIONS, sampling.COMPUTE
    metrics = *of_use, inspector.LAYER, inspector.REFUSALS
    for metric in metrics:
        metric.labels(*metric._labelnames)
        registry.register(metric)
    server, _ = prometheus_client.start_http_server(port, "127.0.0.1", registry)
    yield port
    server.shutdown()
    server.server_close()
    for metric in metrics:
        metric.remove(*metric._labelnames)


@pytest.fixture
async def query(world, agent_port, tmp_path):
    ports = agent_port, *(world.process(name).port for name in SERVICES)
    targets = [f"127.0.0.1:{port}" for port in ports]
    job = {"job_name": "gpuslice", "static_configs": [{"targets": targets}]}
    async with prometheus(world, tmp_path, job) as query:
        yield query


async def test_the_scrape_job_finds_each_service_of_the_manifests_once(world, tmp_path):
    namespace = await world.namespace()
    (job,) = yaml.safe_load((FOLDER / "prometheus.yaml").read_text())["scrape_configs"]
    (discovery,) = job["kubernetes_sd_configs"]
    for found in yaml.safe_load_all((await world.kubectl("kustomize", ROOT / "k8s"))[1]):
        if template := found.get("spec", {}).get("template"):
            assert found["metadata"]["namespace"] in discovery["namespaces"]["names"]
            name, own = found["metadata"]["name"], template["spec"]["containers"]
            parts = [container(each["name"], ports=each.get("ports")) for each in own]
            labels = template["metadata"]["labels"]
            await world.add(pod(name, namespace=namespace, labels=labels, containers=parts))
            await world.set_status(f"{namespace}/{name}", podIP="192.0.2.1")
    discovery["kubeconfig_file"] = str(world.cluster.kubeconfig)
    discovery["namespaces"]["names"] = [namespace]
    here = f"127.0.0.1:{world.process('gc').port}"  # The pods do not run, so gc answers for all.
    job["relabel_configs"].append({"target_label": "__address__", "replacement": here})

    async with prometheus(world, tmp_path, job) as query:
        await eventually(lambda: query("count(up == 1) == 8"))
        for name in (*SERVICES, "scheduler", "webhook", "dashboard", "agent"):
            assert await query(f'up{{service="{name}", instance="{name}"}}') == [1]


async def test_promtool_accepts_the_rules_and_each_alert_fires_when_it_should():
    require("promtool")
    await execute("promtool", "check", "rules", FOLDER / "alerts.yaml")
    cases = ROOT / "tests/support/alerts.yaml"
    await execute("promtool", "test", "rules", cases)
    firing = set(re.findall(r'alertname="(\w+)"', cases.read_text()))
    assert firing == {rule["alert"] for rule in RULES}


def test_each_alert_has_its_entry_in_the_runbook():
    entries = re.findall(r"^## (Gpuslice\w+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert set(entries) == {rule["alert"] for rule in RULES}
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


async def test_every_panel_has_data_and_a_sound_cluster_raises_no_alert(world, query):
    await world.add(node("n1", [16]), pod("a", memory="12Gi", compute=25))
    await world.bound("a")
    await world.add(pod("b", memory="8Gi"))

    async def reads(expression, *values):
        assert await query(expression) == list(values), expression
        return True

    await eventually(lambda: reads('gpuslice_card_stranded_bytes{card="n1-0"}', 4 * GIB))
    await reads('gpuslice_card_booked_bytes{node="n1", index="0", model="T4"}', 12 * GIB)
    await reads("gpuslice_card_free_bytes", 4 * GIB)
    await reads("gpuslice_card_booked_compute_ratio", 0.25)
    await eventually(lambda: query("0 < gpuslice_oldest_waiting_pod_seconds < 300"))

    lab = await world.team(guarantee="16Gi", limit="32Gi")
    await world.add(pod("owner", namespace=lab, memory="12Gi"))
    await world.evicted("a")
    await world.delete("a")
    await world.bound(f"{lab}/owner")

    for target in (target for panel in PANELS for target in panel["targets"]):
        expression = target["expr"].replace("$node", ".*").replace("$__rate_interval", "1m")
        await eventually(lambda expression=expression: query(expression))
    for rule in RULES:
        # The agent needs a kubelet. Its own tests read that metric.
        for series in re.findall(r"gpuslice_(?!allocations)\w+(?:\{.*?\})?", rule["expr"]):
            await eventually(lambda series=series: query(series))
        await eventually(lambda rule=rule: reads(rule["expr"]))

    await world.delete_node("n1")
    await eventually(lambda: reads("gpuslice_card_memory_bytes"))


async def test_a_binder_that_hangs_shows_as_a_stall_until_it_resumes(world, query):
    (rule,) = (rule for rule in RULES if rule["alert"] == "GpusliceSchedulingStalled")
    sooner = re.sub(r"> \d+$", "> 2", rule["expr"])
    world.process("binder").send(signal.SIGSTOP)
    try:
        await world.add(node("n1", [16]), pod("a", gpu=1))
        await eventually(lambda: query(sooner))
    finally:
        world.process("binder").send(signal.SIGCONT)
    await eventually(lambda: query(f"absent({sooner})"))


async def test_the_age_of_a_silent_watch_grows(bare, proxy):
    await bare.start("watcher", proxy.flag)

    async def age():
        return await bare.metric("watcher", 'gpuslice_watch_age_seconds{kind="node"}')

    async def aged(test):
        return test(await age())

    proxy.watches_flow.clear()
    await bare.add(node("n1", [16]))
    await eventually(lambda: aged(lambda seconds: seconds > 3))
    before = await age()
    proxy.watches_flow.set()
    await eventually(lambda: aged(lambda seconds: seconds < before))
    await bare.stop("watcher")
