"""Judges a cluster from its Node and Pod objects. It shares no code with gpuslice."""

import json
import re
from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache

from tests.support import neighbours

UNITS = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
ON_CARDS = ("gpuslice.io/memory", "gpuslice.io/compute")


@cache
def milli(quantity):
    number, unit = re.fullmatch(r"([\d.]+)(\w*)", quantity).groups()
    return int(Fraction(number) * UNITS[unit] * 1000)


def annotation(item, name):
    return item["metadata"].get("annotations", {}).get(f"gpuslice.io/{name}")


def cards(node):
    inventory = _json(annotation(node, "inventory"))
    return {card["uuid"]: card for key in ("gpus", "mig") for card in inventory.get(key, [])}


def assignment(pod):
    return _json(annotation(pod, "assignment")).get("containers", {})


def _json(text):
    try:
        return json.loads(text or "{}")
    except ValueError:
        return {}


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get("gpuslice.io/gang")


def mark(pod):
    """What a binder has written on its victim."""
    return _condition(pod, "gpuslice.io/Preempted").get("message", "")


def marked(pods):
    """A victim may finish before it is gone. It then keeps its mark, and holds nothing."""
    return [pod["metadata"]["name"] for pod in pods if is_live(pod) and mark(pod)]


def is_evicted(pod):
    return _condition(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"


def _condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def is_live(pod):
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def usage(pod):
    """What a pod takes, at the worst moment of its life. Card amounts are keyed (uuid, what)."""

    def of(container):
        requests = container["resources"].get("requests", {})
        use = Counter({k: milli(v) for k, v in requests.items() if k not in ON_CARDS})
        for share in shares.get(container["name"], []):
            use[share["uuid"], "memoryMiB"] += share["memoryMiB"]
            use[share["uuid"], "compute"] += share["compute"]
        return use

    shares = assignment(pod) if pod["spec"].get("nodeName") else {}
    sidecars, worst = Counter(), Counter()
    for container in pod["spec"].get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
        else:
            worst |= sidecars + of(container)
    return (worst | sum(map(of, pod["spec"]["containers"]), sidecars)) + Counter(pods=1000)


def charge(pod, inventory, size):
    """MiB against its team's budget, for a pod of one container. `size` is of a card not known."""
    if not pod["spec"].get("nodeName"):
        count, need = _request(pod["spec"]["containers"][0])
        memory, compute = need({"memoryMiB": size})
        return count * max(memory, compute * size // 100)
    return sum(
        max(share["memoryMiB"], share["compute"] * card.get("memoryMiB", size) // 100)
        for shares in assignment(pod).values()
        for share in shares
        for card in [inventory.get(share["uuid"], {})]
    )


def capacity(node):
    room = Counter({k: milli(v) for k, v in node["status"]["allocatable"].items()})
    for uuid, card in cards(node).items():
        room[uuid, "memoryMiB"], room[uuid, "compute"] = card["memoryMiB"], 100
    return room


def free(nodes, pods):
    room = {node["metadata"]["name"]: capacity(node) for node in nodes}
    for pod in filter(is_live, pods):
        if pod["spec"].get("nodeName") in room:
            room[pod["spec"]["nodeName"]].subtract(usage(pod))
    return room


def overbooked(nodes, pods):
    """Use outside gpuslice does not count: it may begin after a card was booked."""
    return [
        f"{name} is over by {-left} in {what}"
        for name, room in free(nodes, pods).items()
        for what, left in room.items()
        if left < 0
    ]


def misassigned(nodes, pods):
    """Bound pods whose assignment is not what their resources ask for. Not for exact shares."""
    by_name = {node["metadata"]["name"]: cards(node) for node in nodes}
    wrong = []
    for pod in pods:
        if (inventory := by_name.get(pod["spec"].get("nodeName"))) is None:
            continue
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            shares = assignment(pod).get(container["name"], [])
            count, need = _request(container)
            if len({share["uuid"] for share in shares}) != count or any(
                (share["memoryMiB"], share["compute"]) != need(inventory[share["uuid"]])
                or not _allowed(pod, inventory[share["uuid"]])
                for share in shares
            ):
                wrong.append(pod["metadata"]["name"])
    return wrong


def waiting_but_fitting(nodes, pods, nominations=(), claims=()):
    """For pods of one container, without node rules.

    `nominations` are (node, UID, the ledger's record). Room that one rightly keeps is not free.
    `claims` are as `neighbours.bound_claims` gives them.
    """
    room = free(nodes, pods)
    inventories = {node["metadata"]["name"]: cards(node) for node in nodes}
    for name, inventory in inventories.items():
        for uuid, card in inventory.items():
            room[name][uuid, "memoryMiB"] -= card.get("outsideMiB", 0)
            if card.get("exclusive") and room[name][uuid, "memoryMiB"] < card["memoryMiB"]:
                room[name][uuid, "memoryMiB"] = 0
    waiting = {
        pod["metadata"].get("uid", pod["metadata"]["name"]): pod
        for pod in pods
        if not pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]
    }
    alike = defaultdict(list)
    for pod in waiting.values():
        (container,) = pod["spec"]["containers"]
        kept = tuple(
            number
            for number, (_, uid, record) in enumerate(nominations)
            if uid in waiting and _must_yield(pod, waiting[uid], record, pods)
        )
        alike[str(container["resources"]), annotation(pod, "models"), kept].append(pod)

    def fits(pod, kept, name):
        left = room[name].copy()
        for _, uid, record in (nominations[n] for n in kept if nominations[n][0] == name):
            left.subtract(usage(waiting[uid]))
            for uuid, charge in record["booking"].get("cards", {}).items():
                left.subtract({(uuid, what): charge[what] for what in ("memoryMiB", "compute")})
        count, need = _request(pod["spec"]["containers"][0])
        return all(left[what] >= amount for what, amount in usage(pod).items()) and count <= sum(
            card["healthy"]
            and _allowed(pod, card)
            and need(card)[0] <= left[uuid, "memoryMiB"]
            and need(card)[1] <= left[uuid, "compute"]
            for uuid, card in inventories[name].items()
        )

    labels = {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in nodes}
    placed = [(pod, pod["spec"].get("nodeName")) for pod in pods if is_live(pod)]

    def is_allowed(pod, kept, name):
        """As in kube-scheduler, both without the node's nominees and with them."""
        nominees = [(waiting[nominations[n][1]], name) for n in kept if nominations[n][0] == name]
        return all(
            neighbours.allows(pod, name, others, labels, claims)
            for others in [placed] + [placed + nominees] * bool(nominees)
        )

    return [
        pod["metadata"]["name"]
        for (*_, kept), group in alike.items()
        for roomy in [[name for name in room if fits(group[0], kept, name)]]
        for pod in group
        if any(is_allowed(pod, kept, name) for name in roomy)
    ]


def gangs_waiting_but_fitting(nodes, pods, nominations=()):
    """Complete gangs for which one domain has a node for each member, where any of them fits."""
    gangs = defaultdict(list)
    for pod in pods:
        if gang_of(pod) and "deletionTimestamp" not in pod["metadata"]:
            gangs[gang_of(pod)].append(pod)
    fitting = [set(waiting_but_fitting([n], pods, nominations)) for n in nodes] if gangs else []
    found = []
    for name, members in gangs.items():
        key = annotation(members[0], "gang-topology")
        names = {member["metadata"]["name"] for member in members}
        domains = Counter(
            node["metadata"]["labels"].get(key) if key else "any"
            for node, there in zip(nodes, fitting, strict=True)
            if names <= there
        )
        most = max((count for domain, count in domains.items() if domain), default=0)
        if min(most, len(members)) >= int(annotation(members[0], "gang-size")):
            found.append(name)
    return found


def leaked_nominations(nodes, pods, nominations, index):
    """In a calm cluster, each is for a waiting pod, on a node that exists, and listed in `index`.

    A pod of the stream lane shows its nomination, and no other, in its status.
    """
    names = {node["metadata"]["name"] for node in nodes}
    waiting = {pod["metadata"]["uid"]: pod for pod in pods if not pod["spec"].get("nodeName")}
    found = {(uid, node) for node, uid, _ in nominations}
    leaks = [
        f"{node} keeps room ({record['state']}) for {record['booking']['pod']}"
        for node, uid, record in nominations
        if uid not in waiting or node not in names
    ]
    leaks += [f"the index is wrong about {uid} on {node}" for uid, node in found ^ {*index.items()}]
    return leaks + [
        f"{pod['metadata']['name']} shows {shown!r}, not {index.get(uid)!r}"
        for uid, pod in waiting.items()
        if pod["spec"]["schedulerName"] == "gpuslice"
        and (shown := pod["status"].get("nominatedNodeName") or None) != index.get(uid)
    ]


def _must_yield(pod, nominee, record, pods):
    """Of two pods that were created in the same second, either may be ahead."""
    state = record["state"]
    lead = nominee["spec"].get("priority", 0) - pod["spec"].get("priority", 0)
    if pod is nominee or state not in ("draining", "firm", "preempting"):
        return False
    if record.get("guaranteed") or (state == "preempting" and not lead):
        return True
    if lead or state == "draining":
        return lead > 0
    return _queued_since(nominee, pods) <= pod["metadata"]["creationTimestamp"]


def _queued_since(pod, pods):
    """A gang is as old as its first member, and a replacement is older than any other pod."""
    unit = [each for each in pods if gang_of(each) == gang_of(pod)] if gang_of(pod) else [pod]
    is_replacement = any(each["spec"].get("nodeName") for each in unit)
    return "" if is_replacement else min(each["metadata"]["creationTimestamp"] for each in unit)


def _request(container):
    limits = container["resources"].get("limits", {})
    count, memory, compute = (
        milli(limits.get(f"gpuslice.io/{name}", "0")) // 1000
        for name in ("gpu", "memory", "compute")
    )
    percent = compute if memory or compute else 100
    return count, lambda card: (-(-memory // 2**20) or card["memoryMiB"] * percent // 100, percent)


def _allowed(pod, card):
    models = annotation(pod, "models")
    return not models or card["model"].lower() in [m.strip() for m in models.lower().split(",")]
