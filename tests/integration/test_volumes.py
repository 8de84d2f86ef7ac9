"""Pods with claims, from the webhook's choice of lane to the node that can mount the volume."""

import json
import secrets

import pytest

from gpuslice.local.home import NAMESPACE
from gpuslice_core.kube import rights
from tests.support.builders import (
    ZONE,
    claim,
    csi_node,
    holder,
    mounts,
    node,
    node_term,
    pod,
    spread,
    volume,
)
from tests.support.world import collection, eventually, gpuslice

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


@pytest.fixture
def home():
    """A name for a claim and its volume. Finalizers keep those of the last test for a moment."""
    return f"home-{secrets.token_hex(3)}"


async def available(world, name):
    async def reached():
        found = await world.find(f"/api/v1/persistentvolumes/{name}")
        return found["status"]["phase"] == "Available"

    await eventually(reached)


async def provide(world, name, *terms, **both):
    """A bound claim. The controller marks it as Lost if it sees that before the volume."""
    await world.add(volume(name, *terms, **both))
    await available(world, name)
    await world.add(claim(name, name, bound=True, **both))


async def two_zones(world):
    """Left to itself, the policy chooses a, which is in use already."""
    nodes = [node(zone, [16], labels={ZONE: zone}) for zone in "ab"]
    await world.add(*nodes, holder("filler", "a", 0, 8, labels={"app": "x"}))
    await world.mirrored("a", "b")


def user(name, *claims, **more):
    return pod(name, **{"memory": "4Gi", "volumes": mounts(*claims)} | more)


async def node_of(world, name):
    return (await world.bound(name))["spec"]["nodeName"]


async def lane(world, *claims):
    manifest = user("proof", *claims, schedulerName="default-scheduler")
    created = await world.call("POST", collection(manifest), manifest, dryRun="All")
    return created["spec"]["schedulerName"]


async def why(world, name):
    flags = "--output=json", f"--kubeconfig={world.cluster.kubeconfig}"
    answer = json.loads((await gpuslice("why", name, *flags))[1])
    return answer | {"reasons": {each["nodes"][0]: each["reason"] for each in answer["reasons"]}}


async def test_only_a_pod_whose_claims_are_all_bound_gets_the_stream_lane(admitting, home):
    world = admitting
    await two_zones(world)
    await provide(world, home, node_term(ZONE, "b"))
    await world.add(claim(unbound := f"{home}-unbound", "nowhere"))
    await world.cluster.start_webhook()

    created = await world.add(user("p", home, schedulerName="default-scheduler"))
    assert created["spec"]["schedulerName"] == "gpuslice"
    assert await node_of(world, "p") == "b"
    for claims in ([unbound], ["absent"], [home, unbound]):
        assert await lane(world, *claims) == "gpuslice-kube"


async def test_a_pod_whose_claim_the_webhook_may_not_read_gets_the_kube_lane(admitting, home):
    world, needed = admitting, rights.of_webhook(NAMESPACE, "webhook", "gpuslice")
    await provide(world, home)
    kubeconfig, change = await world.account("gc", more=needed)
    await world.cluster.start_webhook(f"--kubeconfig={kubeconfig}")
    assert await lane(world, home) == "gpuslice"

    async def falls_back():
        return await lane(world, home) == "gpuslice-kube"

    await change(without=[("get", "persistentvolumeclaims")])
    await eventually(falls_back)
    said = world.logged("webhook", "claim cannot be read")[0]
    assert said["claim"] == f"default/{home}"
    assert "persistentvolumeclaims" in said["cause"]
    await world.unready("webhook", "may not get persistentvolumeclaims")


@pytest.mark.parametrize("flush", [False, True])
async def test_a_stream_lane_pod_waits_for_its_claim_and_then_goes_to_its_volume(
    world, home, flush
):
    await two_zones(world)
    await world.add(user("p", home))
    await world.waits("p", f"The claim {home} does not exist.")
    await world.add(claim(home))
    await world.waits("p", f"The claim {home} is not bound.")
    if flush:
        await world.redis.flushall()
        await world.mirrored("a", "b")
    await world.add(volume(home, node_term(ZONE, "b")))
    await available(world, home)
    await world.call("PATCH", f"{CLAIMS}/{home}", {"spec": {"volumeName": home}})
    assert await node_of(world, "p") == "b"


async def test_volumes_and_who_uses_them_are_known_again_after_a_flush(world, home):
    await two_zones(world)
    await provide(world, home, node_term(ZONE, "b"), mode="ReadWriteOncePod")
    await world.add(user("first", home))
    assert await node_of(world, "first") == "b"
    await world.redis.flushall()
    await world.add(user("second", home))
    await world.waits("second", f"another pod uses the ReadWriteOncePod claim {home}")
    await world.delete("first")
    assert await node_of(world, "second") == "b"


async def test_a_pod_at_the_attach_limit_binds_once_the_limit_is_gone(world, home):
    await world.add(node("n1", [16]), csi_node("n1", {"disk.example.com": 1}))
    await eventually(lambda: world.redis.hexists("gpuslice:catalog:csinodes", "n1"))
    await provide(world, home)
    await provide(world, other := f"{home}-other")
    await world.add(user("first", home), user("over", other), user("shares", home))
    await world.waits("over", "1 at the limit of volumes of disk.example.com")
    await world.bound("shares")
    await world.call("DELETE", "/apis/storage.k8s.io/v1/csinodes/n1")
    await world.bound("over")


async def test_why_explains_a_volume_and_a_spread_rule(world, home):
    await two_zones(world)
    await provide(world, home, node_term(ZONE, "a"))
    await world.add(node("c", labels={ZONE: "c"}))
    await world.mirrored("c")  # Without this empty zone, the spread would be even.
    await world.add(
        user("far", home, memory="12Gi"),
        user("early", "absent"),
        holder("peer", "b", 0, 1, labels={"app": "x"}),
        user("uneven", labels={"app": "x"}, topologySpreadConstraints=[spread({"app": "x"})]),
    )
    await world.waits("far", "not matching a volume's node affinity")

    far = await why(world, "far")
    assert (far["verdict"], far["reasons"]["b"]) == (
        "wait",
        "not matching a volume's node affinity",
    )
    assert "It fits on a once default/filler has left." in far["help"]
    assert "The claim absent does not exist." in (await why(world, "early"))["summary"]
    uneven = await why(world, "uneven")
    assert uneven["verdict"] == "wait"
    assert uneven["reasons"]["a"] == f"where the pod's spread over {ZONE} would be too uneven"
    assert "Loosen the pod's topology spread." in uneven["help"]
