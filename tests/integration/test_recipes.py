"""The manual's recipes that need a cluster in a certain state, or another program."""

import shlex

from tests.support import downloads, manual
from tests.support.builders import holder, node, pod
from tests.support.world import eventually


def shell(world, folder):
    cluster = world.cluster
    access = {"KUBECONFIG": cluster.kubeconfig, "GPUSLICE_REDIS_URL": cluster.redis_url}
    return manual.Shell(folder, cluster.binaries, **access)


async def test_each_redis_cli_recipe_answers_its_question(world, tmp_path):
    await world.stop("gc")
    await world.add(node("lost"), pod("ghost", nodeName="lost"), node("node-1", [16]))
    await world.delete_node("lost")
    await world.add(pod("held", memory="8Gi"), pod("large", memory="12Gi"))
    await world.waits("large", "8Gi free")
    await world.stop("binder")
    reserved = await world.add(pod("reserved", memory="1Gi"))
    await world.reserved(reserved)
    await world.redis.xadd("gpuslice:stream:dead", {"kind": "k", "key": "hopeless", "body": ""})
    await eventually(lambda: world.redis.zscore("gpuslice:vanished", "lost"))

    uid, leader = reserved["metadata"]["uid"], await world.redis.hget("gpuslice:lease", "holder")
    answers = {
        manual.command("redis-cli * gpuslice:meta"): "epoch",
        manual.command("redis-cli * gpuslice:lease *"): leader,
        manual.command("redis-cli * gpuslice:leader *"): leader,
        manual.command("redis-cli * gpuslice:nominations"): "node-1",
        manual.command("redis-cli * gpuslice:nodes"): "node-1",
        manual.command("redis-cli * gpuslice:node:*"): "default/held",
        manual.command("redis-cli * gpuslice:unbound *"): "free)",
        manual.command("redis-cli * gpuslice:reservations *"): uid,
        manual.command("redis-cli * gpuslice:vanished *"): "lost",
        manual.command("redis-cli * gpuslice:stream:events *"): uid,
        manual.command("redis-cli * gpuslice:stream:binds"): "lag",
        manual.command("redis-cli * gpuslice:stream:dead *"): "hopeless",
    }
    for recipe, answer in answers.items():
        # --no-raw prints as on a terminal, and -e makes an error fail.
        ours = recipe.replace("redis-cli", 'redis-cli --no-raw -e -u "$GPUSLICE_REDIS_URL"')
        assert answer in await shell(world, tmp_path).run(ours), recipe.text


async def test_deleting_the_meta_key_has_the_ledger_rebuilt(world):
    await world.add(node("n1", [16]), pod("a", gpu=1))
    await world.bound("a")
    epoch = await world.redis.hget("gpuslice:meta", "epoch")
    await world.redis.delete("gpuslice:meta", "gpuslice:node:n1")
    assert await eventually(lambda: world.redis.hget("gpuslice:meta", "epoch")) != epoch
    assert len(await world.bookings("n1")) == 1


async def test_make_room_shows_whom_an_owner_would_evict(bare, tmp_path):
    serving = await bare.team(mirrored=False, guarantee="16Gi")
    research = await bare.namespace()
    await bare.add(node("node-2", [16]), holder("sweep", "node-2", 0, 8, namespace=research))
    await bare.add(pod("llm", memory="16Gi", namespace=serving))
    command = manual.command("gpuslice make-room *")
    await shell(bare, tmp_path).run(
        command.replace("serving", serving).replace("research", research)
    )
    assert await bare.terminating() == []


async def test_fish_completes_commands(tmp_path):
    script = manual.command("gpuslice completion fish *").text + "; complete -C 'gpuslice unc'"
    fish = manual.Command(shlex.join([str(await downloads.fish()), "--no-config", "-c", script]))
    assert (await manual.Shell(tmp_path).run(fish)).partition("\t")[0] == "uncordon"
