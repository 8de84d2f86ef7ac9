"""Kubernetes' rules about volumes and other pods, read from manifests. No code of gpuslice's.

It knows only what the workloads of the tests use: `matchLabels`, the operator `In`, and terms that
look at their own pod's namespace.
"""

from collections import Counter
from typing import NamedTuple


class Claim(NamedTuple):
    single_pod: bool  # ReadWriteOncePod
    terms: list  # The node affinity of its volume.


def bound_claims(manifests):
    """By (namespace, name), from the claims and volumes among `manifests`."""
    specs = {m["metadata"]["name"]: m["spec"] for m in manifests if m["kind"] == "PersistentVolume"}
    return {
        (each["metadata"]["namespace"], each["metadata"]["name"]): Claim(
            "ReadWriteOncePod" in each["spec"]["accessModes"],
            affinity["required"]["nodeSelectorTerms"] if affinity else [],
        )
        for each in manifests
        if each["kind"] == "PersistentVolumeClaim"
        for affinity in [specs[each["spec"]["volumeName"]].get("nodeAffinity")]
    }


def claims_of(pod):
    sources = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", []))
    return {(pod["metadata"]["namespace"], each["claimName"]) for each in sources if each}


def anti_affinity_of(pod):
    terms = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    return terms.get("requiredDuringSchedulingIgnoredDuringExecution", [])


def spread_of(pod):
    rules = pod["spec"].get("topologySpreadConstraints", [])
    return [rule for rule in rules if rule["whenUnsatisfiable"] == "DoNotSchedule"]


def selects(rule, owner, pod):
    """Whether a term or a spread constraint of `owner` is about `pod`."""
    wanted, meta = rule["labelSelector"]["matchLabels"], pod["metadata"]
    is_labelled = wanted.items() <= meta.get("labels", {}).items()
    return is_labelled and meta["namespace"] == owner["metadata"]["namespace"]


def reaches_its_volumes(pod, labels, claims):
    """From a node with these labels."""

    def matches(term):
        return all(labels.get(each["key"]) in each["values"] for each in term["matchExpressions"])

    return all(
        key in claims and (not claims[key].terms or any(map(matches, claims[key].terms)))
        for key in claims_of(pod)
    )


def share_a_single_pod_claim(first, second, claims):
    return any(claims[key].single_pod for key in claims_of(first) & claims_of(second) & {*claims})


def kept_apart_by(first, second):
    """The node labels that must differ between the two. Either pod's terms count."""
    return {
        term["topologyKey"]
        for owner, other in ((first, second), (second, first))
        for term in anti_affinity_of(owner)
        if selects(term, owner, other)
    }


def are_together(key, labels, other_labels):
    return key in labels and labels[key] == other_labels.get(key)


def allows(pod, node, placed, labels, claims):
    """`placed` are pairs of a live pod and its node. `labels` are those of each node, by name."""
    placed = [(other, labels[name]) for other, name in placed if name in labels]
    here = labels[node]
    return (
        reaches_its_volumes(pod, here, claims)
        and not any(
            share_a_single_pod_claim(pod, other, claims)
            or any(are_together(key, here, there) for key in kept_apart_by(pod, other))
            for other, there in placed
        )
        and all(_stays_even(rule, pod, here, placed, labels) for rule in spread_of(pod))
    )


def _stays_even(rule, pod, here, placed, labels):
    if (key := rule["topologyKey"]) not in here:
        return False
    peers = Counter(
        there.get(key)
        for other, there in placed
        if selects(rule, pod, other) and "deletionTimestamp" not in other["metadata"]
    )
    fewest = min(peers[each[key]] for each in labels.values() if key in each)
    return peers[here[key]] + selects(rule, pod, pod) - fewest <= rule["maxSkew"]
