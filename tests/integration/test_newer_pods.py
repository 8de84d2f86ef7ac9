"""Resources that DRA may back. Fields that this API server would drop are in unit/test_model.py."""

from tests.support.builders import node, pod

NIC = "example.com/nic"


async def test_a_resource_that_no_node_lists_is_named_with_what_to_do_if_dra_backs_it(world):
    await world.add(node("plain", [16]), pod("a", gpu=1, limits={NIC: "1"}))
    await world.waits("a", f"requests {NIC}, and no node lists any. If a DeviceClass backs")
    await world.add(node("wired", [16, 16], allocatable={NIC: "1"}))
    assert (await world.bound("a"))["spec"]["nodeName"] == "wired"
    await world.add(pod("b", gpu=1, limits={NIC: "1"}))
    await world.waits("b", f"with too little free {NIC}")
