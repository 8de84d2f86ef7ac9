from gpuslice.local.cluster import until_ready
from tests.support.builders import node, pod
from tests.support.world import cards, condition, eventually, pod_path


async def test_a_reservation_never_binds_a_later_pod_of_the_same_name(world):
    await world.stop("binder", "gc")
    await world.add(node("n1", [16]), node("n2", [16], labels={"new": "yes"}))
    await world.mirrored("n1", "n2")
    old = await world.add(pod("a", memory="8Gi", nodeSelector={"kubernetes.io/hostname": "n1"}))
    await world.reserved(old)

    await world.stop("watcher")  # The ledger goes on holding the old pod's reservation.
    await world.delete("a")
    await world.add(pod("a", memory="8Gi", nodeSelector={"new": "yes"}))
    await world.start("binder")
    await eventually(lambda: world.metric("binder", 'gpuslice_bindings_total{result="conflict"}'))
    assert "nodeName" not in (await world.pod("a"))["spec"]

    await world.start("watcher")
    assert cards(await world.bound("a")) == ["n2-0"]
    assert await world.bookings("n1") == {}


async def test_binding_needs_no_right_to_patch_pods_or_their_status(world):
    kubeconfig, _ = await world.account("binder", without=[("patch", "pods/status")])
    await world.start("binder", f"--kubeconfig={kubeconfig}", ready=False)
    await world.add(node("n1", [16]), pod("a", memory="8Gi"))
    assert cards(await world.bound("a")) == ["n1-0"]
    await world.unready("binder", "may not patch pods/status")


async def test_a_binder_that_may_not_bind_names_the_rule_and_recovers(world):
    kubeconfig, change = await world.account("binder", without=[("create", "pods/binding")])
    binder = await world.start("binder", f"--kubeconfig={kubeconfig}", ready=False)
    await world.add(node("n1", [16]), pod("a", memory="8Gi"))
    await world.unready("binder", '{resources: ["pods/binding"], verbs: ["create"]}')
    await eventually(lambda: world.logged("binder", "postponed"))
    await change(without=())
    await world.bound("a")
    await until_ready(binder)


async def test_a_pod_that_changed_since_it_was_mirrored_is_read_and_then_bound(world):
    await world.stop("binder")
    await world.reserved(await world.add(node("n1", [16]), pod("a", memory="8Gi")))
    await world.stop("watcher")
    await world.call("PATCH", pod_path("a"), {"metadata": {"labels": {"edited": "yes"}}})
    await world.start("binder")
    await world.bound("a")
    assert await world.metric("binder", 'gpuslice_bindings_total{result="conflict"}') >= 1


async def test_a_binding_that_admission_refuses_frees_the_card_and_says_why(world):
    await world.add(pod("bad", gpu=1))
    binding = {"metadata": {"name": "bad"}, "target": {"name": "n1"}}
    proof = ("POST", f"{pod_path('bad')}/binding", binding)
    allow = await world.forbid("pods/binding", "CREATE", "object.metadata.name != 'bad'", proof)
    await world.add(node("n1", [16]))
    await world.waits("bad", "not on this cluster")
    await world.add(pod("good", gpu=1))
    await world.bound("good")
    await allow()
    await world.delete("good")
    await world.bound("bad")


async def test_a_pod_is_not_bound_to_a_node_that_vanished_after_its_reservation(world):
    await world.stop("binder")
    await world.reserved(await world.add(node("n1", [16]), pod("a", gpu=1)))
    await world.delete_node("n1")
    await eventually(lambda: world.redis.zscore("gpuslice:vanished", "n1"))
    await world.add(node("n2", [16]))
    await world.start("binder")
    assert cards(await world.bound("a")) == ["n2-0"]


async def test_gc_revokes_a_stuck_reservation_and_the_pod_waits_again(world):
    await world.stop("binder")
    await world.start("gc", "--reservation-timeout=0.5")
    a = await world.add(node("n1", [16]), pod("a", gpu=1))
    await eventually(lambda: world.events(a, "ReservationRevoked"))
    assert condition(await world.pod("a"), "gpuslice.io/Fence")
    assert world.logged("gc", "revoked reservation")[0]["pod"] == "default/a"
    await world.stop("gc")
    await world.start("binder")
    await world.bound("a")


async def test_a_pod_is_not_bound_to_a_card_that_closed_after_its_reservation(world):
    await world.stop("binder")
    await world.reserved(await world.add(node("n1", [16, 24]), pod("a", gpu=1)))
    await world.patch_node("n1", {"metadata": node("n1", [{"healthy": False}, 24])["metadata"]})

    async def closed():
        return "false" in await world.redis.hget("gpuslice:node:n1", "node")

    await eventually(closed)
    await world.start("binder")
    assert cards(await world.bound("a")) == ["n1-1"]
