"""`why` about workloads, and for users who may see one namespace."""

import asyncio
import json
import shlex
import time
from functools import partial

import aiohttp
import msgspec
import pytest
import yaml
from aiohttp import web

from gpuslice.survey import ask, lookup, remote, workloads
from gpuslice.survey.cache import Cache
from gpuslice.survey.status import survey
from gpuslice.survey.why import why_from
from gpuslice_core.kube import listing
from gpuslice_core.model.report import Report, Use, write_report
from gpuslice_core.runtime.health import Pulse
from tests.support.answers import answered, answering, through, user_of
from tests.support.builders import holder, node, pod, workload
from tests.support.world import eventually, gpuslice

MODELS = "gpuslice.io/models"


async def say(*arguments):
    return (await gpuslice(*arguments))[1]


def about(world, target, namespace="default"):
    word, _, name = target.rpartition("/")
    if word:
        return ask.about_workload(world.api, None, workloads.KINDS[word], namespace, name)
    return ask.about_pod(world.api, None, namespace, name)


async def has(world, target, bound, waiting):
    async def check():
        answer = await about(world, target)
        assert (len(answer.workload.bound), len(answer.workload.waiting)) == (bound, waiting)
        return answer

    return await eventually(check)


async def test_a_rollout_that_waits_for_its_own_card_is_a_deadlock_with_a_way_out(world):
    await world.add(node("n1", [16]), workload("Deployment", "vllm", pod("t", memory="12Gi")))
    (old,) = (await has(world, "deploy/vllm", 1, 0)).workload.bound
    await world.set_status(old, phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    await world.kubectl("rollout", "restart", "deployment/vllm")
    answer = await has(world, "deployment.apps/vllm", 1, 1)
    assert answer.name != old
    assert f"deadlocked: it needs the room of default/{old}, and Deployment/vllm" in answer.summary

    text = await say("why", "deploy/vllm", f"--kubeconfig={world.cluster.kubeconfig}")
    assert text.startswith("Deployment/vllm has 2 pods: 1 waiting, 1 bound.")
    assert ("maxUnavailable" in text, "only has to wait" in text) == (True, False)
    await world.waits(answer.name)
    user = f"--kubeconfig={await user_of(world, 'default', 'pods')}"
    guess = await eventually(lambda: say("why", "deploy/vllm", user))
    assert f"the rollout is stuck. {answer.help[0]}" in guess
    assert ("ask the pool's owner" in guess, "Add the rule" in guess) == (True, False)
    await world.kubectl(*shlex.split(answer.help[0].partition("kubectl ")[2]))
    await eventually(world.terminating)
    assert "only has to wait" in (await about(world, answer.name)).summary
    await world.delete(old)
    await world.bound(answer.name)


async def test_replicas_that_merely_outnumber_the_cards_are_no_deadlock(world):
    web = workload("Deployment", "web", pod("t", memory="12Gi"), replicas=2)
    await world.add(node("n1", [16]), web)
    assert "only has to wait" in (await has(world, "deploy/web", 1, 1)).summary


async def test_annotations_on_a_workload_itself_are_said_to_do_nothing(bare):
    template = pod("t", gpu=1, restartPolicy="Never")
    job, idle = workload("Job", "train", template), workload("Job", "off", template, suspend=True)
    web = workload("Deployment", "web", pod("t", gpu=1))
    for each in (job, web):
        each["metadata"]["annotations"] = {MODELS: "H100", "gpuslice.io/policy": "spread"}
    web["spec"]["template"]["metadata"]["annotations"] = {"gpuslice.io/policy": "spread"}
    await bare.add(node("n1", [16]), job, idle, web)

    assert (await has(bare, "job/train", 0, 1)).warnings == [
        f"{MODELS} and gpuslice.io/policy do nothing on Job/train itself. "
        "Move them to spec.template.metadata.annotations."
    ]
    flag = f"--kubeconfig={bare.cluster.kubeconfig}"
    of_pod, of_none, (status, _, complaint) = await asyncio.gather(
        say("why", (await has(bare, "deploy/web", 0, 1)).name, flag),
        say("why", "job/off", "-A", flag),
        gpuslice("why", "sts/web", flag, check=False),
    )
    assert f"\n{MODELS} does nothing on Deployment/web itself. Move it to spec.template" in of_pod
    assert of_none == "Job/off\nIt has no pods. It is suspended.\n"
    assert (status, "no StatefulSet web in the namespace default" in complaint) == (2, True)


@pytest.mark.parametrize(
    ("phase", "tries", "words"),
    [
        (None, 6, "It has no pods. It has lost 1 pod to failure or eviction, and a Job backs off"),
        (None, 0, "It has no pods. It has failed: Job has reached the specified backoff limit"),
        ("Failed", 6, "holds nothing. Job/j has lost 1 pod to failure or eviction"),
        ("Failed", 0, "holds nothing. Job/j has failed: Job has reached the specified backoff"),
        ("Succeeded", 0, "holds nothing. Job/j is complete."),
    ],
)
async def test_a_job_whose_pod_has_ended_says_whether_it_will_try_again(bare, phase, tries, words):
    await bare.add(workload("Job", "j", pod("t", gpu=1, restartPolicy="Never"), backoffLimit=tries))
    name = (await has(bare, "job/j", 0, 1)).name
    if phase:
        patch = json.dumps({"status": {"phase": phase}})
        await bare.kubectl("patch", "pod", name, "--subresource=status", "-p", patch)
    else:
        await bare.delete(name)

    async def is_said():
        return words in (await about(bare, "job/j")).summary

    await eventually(is_said)


async def test_a_job_that_never_has_as_many_pods_as_its_gang_needs_is_told_so(bare):
    template = pod("t", gpu=1, restartPolicy="Never")
    shared = {"gpuslice.io/gang": "both"}
    for name, size, labels in (("few", "3", {}), ("one", "4", shared), ("other", "4", shared)):
        job = workload("Job", name, template, parallelism=2)
        metadata = {"annotations": {"gpuslice.io/gang-size": size}, "labels": labels}
        job["spec"]["template"]["metadata"] = metadata
        await bare.add(job)
        answer = await has(bare, f"job/{name}", 0, 2)
    assert answer.warnings == []  # The two Jobs make up its gang together.
    answer = await has(bare, "job/few", 0, 2)
    (warning,) = answer.warnings
    assert warning.startswith("Job/few has parallelism 2, so it never has the 3 pods that its gang")
    assert (await about(bare, answer.name)).warnings == [warning]


async def test_only_pods_that_could_take_its_cards_are_ahead_of_a_pod(bare):
    await bare.add(node("t4", [16]), node("h100", [80], model="H100"))
    await bare.add(holder("a", "t4", 0, 16), holder("b", "h100", 0, 80))
    first = {"gpu": 1, "priorityClassName": await bare.patient_class(5)}
    await bare.add(*(pod(f"h{i}", annotations={MODELS: "H100"}, **first) for i in range(9)))
    await bare.add(pod("pinned", gpu=1, annotations={MODELS: "T4"}), pod("any", memory="1Gi"))
    assert (await about(bare, "pinned")).ahead == 0
    assert (await about(bare, "any")).ahead >= 9
    await bare.add(pod("rival", **first))
    assert (await about(bare, "pinned")).ahead == 1


async def test_a_bound_pod_is_told_that_it_is_idle_and_the_first_to_go(bare):
    now, uses = int(time.time()), {}
    for name, hours, forfeit in (("busy", 0, False), ("quiet", 3, False), ("gone", 30, True)):
        uid = (await bare.add(holder(name, "n1", 0, 4)))["metadata"]["uid"]
        uses[uid] = Use(1, idle_since=hours and now - hours * 3600, forfeit=forfeit)
    await bare.add(
        node("n1", [16], annotations={"gpuslice.io/report": write_report(Report(now, uses))})
    )
    said = [
        (await about(bare, name)).summary.partition("card.")[2]
        for name in ("busy", "quiet", "gone")
    ]
    assert said == [
        "",
        " It has been idle for 3h.",
        " It has been idle for 30h. "
        "That is past its gpuslice.io/idle-after, so it is the first to go.",
    ]


async def test_top_flags_a_pod_that_uses_more_than_it_booked(bare):
    uses = {}
    for name, gib, used in (("modest", 2, 900), ("greedy", 12, 13824)):
        uid = (await bare.add(holder(name, "n1", 0, gib)))["metadata"]["uid"]
        uses[uid] = Use(1, used, used)
    report = write_report(Report(int(time.time()), uses))
    await bare.add(node("n1", [16], annotations={"gpuslice.io/report": report}))
    _, modest, greedy, *_, last = (
        await say("top", f"--kubeconfig={bare.cluster.kubeconfig}")
    ).splitlines()
    assert modest.split()[2:5] == ["2Gi", "900Mi", "900Mi"]
    assert greedy.split()[2:6] == ["12Gi", "13.5Gi", "(over)", "13.5Gi"]
    assert last == "Using more than was booked: default/greedy. Raise gpuslice.io/memory."


async def test_an_answer_from_a_warm_cache_lists_no_pods_and_leaves_the_cache_alone(bare, proxy):
    await bare.add(node("n1", [16]), holder("a", "n1", 0, 12), pod("w", memory="8Gi"))
    cache, waiting = await Cache.taken(bare.api), await lookup.find(bare.api, "default", "w")
    before, listed = survey(cache), proxy.answer(r"/(pods|nodes)\?", 500)
    cache.changed.clear()
    answers = await asyncio.gather(*(why_from(proxy.api, cache, waiting) for _ in range(2)))
    assert [each.help[0] for each in answers] == ["It fits on n1 once default/a has left."] * 2
    assert (survey(cache), cache.changed.is_set(), listed) == (before, False, [])


@pytest.fixture
async def team(bare):
    """A namespace with a pod that shares a card with a stranger, and one that waits for both."""
    team = await bare.namespace()
    owner = {"apiVersion": "example.com/v1", "kind": "Trial", "name": "secret", "uid": "1"}
    owned = {"ownerReferences": [owner | {"controller": True}]}
    await bare.add(node("n1", [16]), holder("secret.0", "n1", 0, 8, metadata=owned))
    await bare.add(holder("mine", "n1", 0, 4, namespace=team), pod("next", gpu=1, namespace=team))
    return team


async def test_with_rights_in_one_namespace_status_and_why_go_as_far_as_they_can(bare, team):
    flag = f"--kubeconfig={await user_of(bare, team, 'pods')}"
    status = await eventually(lambda: say("status", "-n", team, flag))
    top, bound, waits, (code, _, complaint) = await asyncio.gather(
        say("top", "-n", team, flag),
        say("why", "mine", "-n", team, flag),
        say("why", "next", "-n", team, flag),
        gpuslice("status", flag, check=False),
    )
    assert [f"{team}/mine", "n1", "n1-0", "4Gi"] in [row.split()[:4] for row in status.splitlines()]
    assert f"{team}/next  1 whole card" in status
    assert "4Gi of the card n1-0" in bound
    assert top.splitlines()[1].split()[:4] == [f"{team}/mine", "n1", "4Gi", "-"]
    for each in (status, top, bound, waits):
        assert "the right to list nodes and all pods" in each
    assert (code, "pass -n NAMESPACE" in complaint) == (1, True)
    assert "pass -n NAMESPACE" in (await gpuslice("top", flag, check=False))[2]
    assert "gpuslice status -n NAMESPACE" in (await gpuslice("teams", flag, check=False))[2]
    assert "In the namespace typo: " in (await gpuslice("top", "-n", "typo", flag, check=False))[2]


async def test_a_namespace_that_does_not_exist_is_not_called_empty(bare):
    flag = f"--kubeconfig={bare.cluster.kubeconfig}"
    for command in ("status", "top"):
        assert (await gpuslice(command, "-n", "typo", flag))[2] == "There is no namespace typo.\n"
        assert (await gpuslice(command, "-n", "default", flag))[2] == ""


async def test_a_typo_in_a_pod_template_is_named_though_only_the_controller_was_warned(bare):
    typed = {"gpuslice.io/gangsize": "2"}
    job = workload("Job", "j", pod("", gpu=1, restartPolicy="Never"))
    job["spec"]["template"]["metadata"]["annotations"] = typed
    await bare.add(job)
    (warning,) = (await has(bare, "job/j", 0, 1)).warnings
    assert warning.endswith("gangsize means nothing. Did you mean gpuslice.io/gang-size?")


async def test_a_pod_of_another_scheduler_is_told_what_it_asks_for_instead(bare):
    limits = {"gpu-slice.io/memory": "4"}
    await bare.add(pod("p", schedulerName="default-scheduler", limits=limits))
    assert (await about(bare, "p")).summary.endswith("It asks for gpu-slice.io/memory.")


async def reply_status(url, what, **question):
    """Of a question that comes from a pod, past the API server."""
    body = msgspec.json.encode(question)
    async with aiohttp.request("POST", f"{url}/v1/{what}", data=body) as reply:
        return reply.status


async def test_by_default_the_dashboard_answers_only_those_who_see_all(bare, proxy, team):
    async with answering(bare, proxy) as (home, url):
        user = through(proxy, await user_of(bare, team, "pods")), f"--installed-in={home}"
        said = await eventually(lambda: say("why", f"{team}/next", *user))
        assert ("dashboard.answers" in said, "It fits" in said) == (True, False)
        mine = await lookup.find(bare.api, team, "mine")
        assert await reply_status(url, "why", pod=mine.ref, proof=remote.proof_of(mine)) == 403

        # One who may ask, but has no key, is refused without a warning of an outage.
        rule = "--verb=create", "--resource=services/proxy"
        await bare.kubectl("create", "-n", home, "role", "ask", *rule)
        asking = "rolebinding", "ask", "--role=ask", f"--serviceaccount={team}:user"
        await bare.kubectl("create", "-n", home, *asking)
        may = "auth", "can-i", "-n", home, "create", "services", "--subresource=proxy"
        await eventually(lambda: bare.kubectl(*may, f"--as=system:serviceaccount:{team}:user"))
        assert (await gpuslice("why", f"{team}/next", *user))[1:] == (said, "")

        binding = "rolebinding", "operators", "--role=see-all", f"--serviceaccount={team}:user"
        await bare.kubectl("create", "-n", home, *binding)
        assert "default/secret.0" in await eventually(lambda: say("status", *user))
        for command in (["status"], ["why", f"{team}/next"]):
            assert "default/secret.0" in await answered(*command, *user)


async def test_the_dashboard_answers_each_caller_as_far_as_their_rights_go(bare, proxy, team):
    async with answering(bare, proxy, users=True) as (home, url):
        user = (
            through(proxy, await user_of(bare, team, "pods")),
            f"--installed-in={home}",
            "-n",
            team,
        )
        owner = proxy.flag, f"--installed-in={home}", "-o", "json"
        listed = proxy.answer(r"GET /api/v1/(pods|nodes)\?", 403)
        waits, bound, named, told = await asyncio.gather(
            say("why", "next", *user),
            say("why", "mine", "-o", "json", *user),
            say("why", f"{team}/next", *owner),
            say("status", *owner),
        )
        assert listed == []
        assert f"It fits on n1 once */pod-1 and {team}/mine have left." in waits
        assert [p["name"] for p in json.loads(bound)["cards"][0]["pods"]] == ["pod-1", "mine"]
        assert "secret" not in waits + bound
        assert "default/secret.0" in named
        assert told == await say(
            "status", "--direct", "-ojson", f"--kubeconfig={bare.cluster.kubeconfig}"
        )

        status_of = partial(reply_status, url)
        mine = await lookup.find(bare.api, team, "mine")
        other = await lookup.find(bare.api, "default", "secret.0")
        assert await status_of("why", pod=mine.ref, proof=remote.proof_of(mine)) == 200
        assert await status_of("why", pod=other.ref, proof=remote.proof_of(mine)) == 404
        assert await status_of("why", pod=other.ref, proof=other.ref.uid) == 404
        assert await status_of("why", pod=7) == 400
        assert [await status_of("survey", key=key) for key in ("", "é", mine.ref.uid)] == [403] * 3


async def test_when_the_dashboard_is_down_the_commands_say_so_and_list(bare, proxy, team):
    proxy.answer(r"/proxy/", 503)
    _, said, complaint = await gpuslice("why", f"{team}/next", proxy.flag)
    assert "default/secret.0" in said
    assert "gpuslice/answers gave no answer; --direct skips it" in complaint


async def test_a_local_dashboard_answers_as_far_as_the_callers_rights_go(bare, team, tmp_path):
    await bare.cluster.start_dashboard()
    answers, pki, server = bare.cluster.answers, bare.cluster.pki, bare.cluster.server
    token = yaml.safe_load((await user_of(bare, team, "pods")).read_text())["users"][0]["user"]
    pki.write_kubeconfig(owner := tmp_path / "owner", server, answers=answers)
    pki.write_kubeconfig(user := tmp_path / "user", server, token["token"], answers)
    for command in (["status", "-n", team], ["why", f"{team}/next"]):
        assert await answered(*command, f"--kubeconfig={owner}")
        _, said, complaint = await gpuslice(*command, f"--kubeconfig={user}")
        assert (f"{team}/mine" in said, "secret" in said, complaint) == (True, False, "")
    assert "once */pod-1 and" in said

    await bare.stop("dashboard")
    _, said, complaint = await gpuslice("status", f"--kubeconfig={owner}")
    assert "default/secret.0" in said
    assert (
        complaint
        == f"The dashboard at 127.0.0.1:{answers.port} gave no answer; --direct skips it.\n"
    )

    owner.write_text(owner.read_text().replace(f'"port": {answers.port}', '"port": "1@elsewhere"'))
    status, _, complaint = await gpuslice("status", f"--kubeconfig={owner}", check=False)
    assert (status, "extension gpuslice.io/answers is not valid" in complaint) == (2, True)


async def test_an_answer_that_cannot_be_read_is_not_blamed_on_the_api_server(bare, proxy, team):
    async def garbled(_):
        return web.Response(body=b"[]")

    proxy.rules[r"POST \S+/proxy/"] = garbled
    _, said, complaint = await gpuslice("why", f"{team}/next", proxy.flag)
    assert "default/secret.0" in said
    assert complaint.startswith("The dashboard's answer is of no use")


async def test_a_cache_is_not_ready_until_its_list_has_ended(bare, monkeypatch):
    await bare.add(node("n1", [16]), node("n2", [16]), node("n3", [16]))
    monkeypatch.setattr(listing, "_PAGE", 1)
    nodes, pulse, ready_with = Cache().nodes, Pulse("nodes"), []
    monkeypatch.setattr(pulse, "ok", lambda: ready_with.append(len(nodes.items)))
    following = asyncio.create_task(nodes.follower(bare.api, listing.NODES)(pulse))
    try:
        await eventually(lambda: ready_with)
    finally:
        following.cancel()
    assert ready_with[0] == 3
