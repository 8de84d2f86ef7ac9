"""The real API server calls the webhook over TLS."""

import asyncio
import json
import shutil

import pytest

from gpuslice.local import lanes
from gpuslice.local.pki import Pki
from gpuslice_core.errors import Outage
from gpuslice_core.kube import webhooks
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Refused
from tests.support import checker
from tests.support.builders import RUNTIME_CLASS, container, holder, node, pod
from tests.support.world import cards, collection, doctor, eventually, pod_path

ASSIGNMENT = "gpuslice.io/assignment"


def short(name, **more):
    manifest = pod(name, **{"memory": "4Gi", "gpu": None} | more)
    if "schedulerName" not in more:
        del manifest["spec"]["schedulerName"]
    return manifest


async def refusal(call):
    with pytest.raises((Refused, Outage)) as caught:
        await call
    return str(caught.value)


async def test_pods_as_people_write_them_are_routed_translated_and_bound(admitting):
    world = admitting
    await world.add(RUNTIME_CLASS, node("n1", [80]))
    flags = ("--take-over=hub", "--runtime-class=nvidia")
    await world.cluster.start_webhook(*flags, dialects=["hami", "kai"])
    tencent = {"tencent.com/vcuda-core": "10", "tencent.com/vcuda-memory": "30"}
    copied = holder("x", "elsewhere", 0, 1)["metadata"]["annotations"]
    expected = {
        "unset": ({}, 4096, 0),
        "default": ({"schedulerName": "default-scheduler", "annotations": copied}, 4096, 0),
        "hub": ({"schedulerName": "hub"}, 4096, 0),
        "aliyun": ({"memory": None, "limits": {"aliyun.com/gpu-mem": "3"}}, 3072, 0),
        "tencent": ({"memory": None, "limits": tencent}, 7680, 10),
        "hami": ({"memory": None, "limits": {"nvidia.com/gpumem": "3000"}}, 3000, 0),
        "kai": ({"memory": None, "annotations": {"gpu-fraction": "0.1"}}, 8192, 10),
    }
    for name, (spec, mib, compute) in expected.items():
        created = await world.add(short(name, **spec))
        assert ASSIGNMENT not in created["metadata"].get("annotations", {})
        assert created["spec"]["runtimeClassName"] == "nvidia"
        share = {"uuid": "n1-0", "memoryMiB": mib, "compute": compute}
        assert checker.assignment(await world.bound(name)) == {"main": [share]}

    async def apply(manifest):
        return (await world.kubectl("apply", "-f-", stdin=json.dumps(manifest), check=False))[2]

    assert "Warning: gpuslice books" in await apply(short("warned", memory=None, limits=tencent))
    assert "Write it like 4096Mi" in await apply(short("unit", memory=4096))
    assert "'volcano' would give the pod no card" in await apply(
        short("v", schedulerName="volcano")
    )


async def test_a_pod_that_the_webhook_rewrote_can_be_applied_again_but_not_changed(admitting):
    world = admitting
    await world.cluster.start_webhook("--toleration=sku=gpu:NoSchedule", dialects=["hami"])
    taint = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}
    await world.add(node("n1", [80], taints=[taint]))
    own = [{"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7}]

    def manifests(mib, **labels):
        hami = {"memory": None, "limits": {"nvidia.com/gpumem": mib}, "labels": labels}
        return [
            short("dialect", schedulerName="hami-scheduler", **hami),
            short("lane", schedulerName="default-scheduler", tolerations=own, labels=labels),
        ]

    async def apply(manifests, *flags):
        text = "".join(map(json.dumps, manifests))
        return await world.kubectl("apply", *flags, "-f-", stdin=text, check=False)

    await apply(manifests("3000"))
    before = [(await world.bound(name))["spec"] for name in ("dialect", "lane")]
    assert own[0] in before[1]["tolerations"]
    for flags in ([], ["--server-side", "--force-conflicts"]):
        status, _, said = await apply(manifests("3000", turn=str(len(flags))), *flags)
        assert status == 0, said
    after = [await world.pod(name) for name in ("dialect", "lane")]
    assert [each["metadata"]["labels"] for each in after] == [{"turn": "2"}] * 2
    for spec, now in zip(before, after, strict=True):
        assert now["spec"] | {"tolerations": None} == spec | {"tolerations": None}
    assert "may not change fields" in (await apply(manifests("4000")))[2]


async def test_a_container_that_would_see_other_cards_gets_a_warning(admitting):
    await admitting.cluster.start_webhook()

    async def warnings(**own):
        manifest = pod("p", containers=[container(**own)])
        flags = ("create", "--dry-run=server", "-f-")
        return (await admitting.kubectl(*flags, stdin=json.dumps(manifest)))[2]

    def naming(value):
        return [{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}]

    privileged = {"securityContext": {"privileged": True}}
    assert "sees every card" in await warnings(gpu=1, **privileged)
    assert "replaces the cards that it booked" in await warnings(gpu=1, env=naming("all"))
    assert "cards that other pods have booked" in await warnings(env=naming("all"))
    assert await warnings(env=naming("void"), **privileged) == ""
    await admitting.stop("webhook")
    assert await warnings(env=naming("all")) == ""


async def test_no_pod_is_missed_while_the_certificate_is_renewed(admitting):
    world = admitting
    webhook = await world.cluster.start_webhook("--certificate-lifetime=9")

    async def keep_creating():
        while len(world.logged("webhook", "serving certificate")) < 3:
            manifest = short("p")
            created = await world.call("POST", collection(manifest), manifest, dryRun="All")
            assert created["spec"]["schedulerName"] == "gpuslice"
            await asyncio.sleep(0.05)

    async with asyncio.timeout(60):
        await asyncio.gather(keep_creating(), keep_creating())
    await lanes.check_webhook(world.api)
    assert webhook.exit_status is None


async def test_a_certificate_from_a_folder_is_served_and_followed(admitting, tmp_path):
    world = admitting
    await lanes.register_webhook(world.api, address := f"127.0.0.1:{world.cluster.webhook_port}")
    await world.start(
        "webhook", f"--webhook-listen={address}", f"--tls-dir={tmp_path}", ready=False
    )
    await world.unready("webhook", "needs tls.crt and tls.key")

    async def doctor_advises(fix):
        probe = f"--probe=127.0.0.1:{world.process('webhook').port}"
        _, said = await doctor(f"--kubeconfig={world.cluster.kubeconfig}", probe)
        return fix in said["error"]

    await eventually(lambda: doctor_advises("may reach its port"))
    for first in (True, False):
        served = len(world.logged("webhook", "serving certificate"))
        (issued := Pki(tmp_path / "issuer")).create()
        shutil.copy(issued.certificate, tmp_path / "tls.crt")
        shutil.copy(issued.key, tmp_path / "tls.key")
        await eventually(lambda n=served: len(world.logged("webhook", "serving certificate")) > n)
        if first:
            await eventually(lambda: doctor_advises("caBundle"))
        await webhooks.trust(world.api, "gpuslice", issued.certificate.read_bytes())
        await world.process("webhook").wait_until(lambda: lanes.check_webhook(world.api))


async def test_without_the_webhook_only_gpu_pods_are_refused_and_none_can_cheat(admitting):
    world = admitting
    await world.cluster.start_webhook()
    await world.add(node("n1", [16]), short("a"), short("waits", memory="20Gi"))
    assert cards(await world.bound("a")) == ["n1-0"]
    await world.stop("webhook")
    assert 'failed calling webhook "pods.gpuslice.io"' in await refusal(world.add(short("b")))
    await world.add(pod("cpu", cpu=1), pod("theirs", limits={"nvidia.com/gpu": "1"}))
    await world.bound("cpu")

    forged = {ASSIGNMENT: '{"v": 1, "containers": {}}'}
    await eventually(lambda: denied(world, pod("sets", annotations=forged)))
    for name, annotations in (("a", forged), ("a", {ASSIGNMENT: None}), ("cpu", forged)):
        for subresource in ("", "/status"):
            change = {"metadata": {"annotations": annotations}}
            edit = world.call("PATCH", pod_path(name) + subresource, change)
            assert "Only gpuslice may" in await refusal(edit)
    await world.call("PATCH", pod_path("a"), {"metadata": {"annotations": {"other": "is fine"}}})

    kubeconfig, _ = await world.account("binder")  # Another scheduler, with the right to bind.
    binding = {"metadata": {"name": "waits", "annotations": forged}, "target": {"name": "n1"}}
    async with Api(str(kubeconfig)) as api:
        assert "binder may" in await refusal(
            api.send("POST", f"{pod_path('waits')}/binding", binding)
        )

    await world.kubectl("delete", "mutatingwebhookconfiguration", "gpuslice")
    for bypass in (short("aimed"), pod("preset", gpu=1, nodeName="n1")):
        await eventually(lambda bypass=bypass: denied(world, bypass))


async def denied(world, manifest):
    try:
        await world.call("POST", collection(manifest), manifest, dryRun="All")
    except Refused as error:
        return "ValidatingAdmissionPolicy 'gpuslice-" in str(error)
