"""A Redis whose user may run no dangerous command, as platforms hand them out."""

from gpuslice_core.bus.store import ACL
from tests.support.builders import node, pod
from tests.support.world import USUAL, doctor, eventually

SERVICES = ("watcher", "allocator", "binder", "gc")


async def test_without_info_each_service_names_the_fix_and_with_it_alone_all_works(bare):
    rules = ACL.removesuffix(" +info").split()
    assert rules[-1] == "-@dangerous"
    await bare.redis.execute_command("ACL", "SETUSER", "team", "reset", "on", ">secret", *rules)
    url = bare.cluster.redis_url.replace("//", "//team@")
    env = {"GPUSLICE_REDIS_URL": url, "GPUSLICE_REDIS_PASSWORD": "secret"}
    for name in SERVICES:
        await bare.start(name, *USUAL[name], env=env, ready=False)
    await bare.add(node("n1", [16]), pod("a", memory="12Gi"), pod("b", memory="12Gi"))
    for name in SERVICES:
        await bare.unready(name, "+info")
    flags = [f"--kubeconfig={bare.cluster.kubeconfig}"]
    flags.append(f"--probe=127.0.0.1:{bare.process('watcher').port}")
    assert f"needs: {ACL}" in (await doctor(*flags))[1]["error"]

    await bare.redis.execute_command("ACL", "SETUSER", "team", "+info")
    await bare.ready(*SERVICES)
    await bare.redis.acl_log_reset()
    await bare.bound("a")
    await bare.waits("b", "4Gi free")
    await bare.redis.flushall()
    await eventually(lambda: bare.bookings("n1"))
    await bare.delete_node("n1")
    await bare.gone("a")
    assert (await doctor(*flags))[1]["error"] == ""
    assert await bare.redis.execute_command("ACL", "LOG") == []
    await bare.stop(*SERVICES)
    await bare.redis.acl_deluser("team")
