"""The pods of a chaos run whose place depends on a volume or on other pods, and their judge.

The judge shares no code with gpuslice. It notes who ran at each Binding, and judges afterwards,
when it knows which nodes were away: as in kube-scheduler, the pods of such a node do not count.
"""

import itertools
import time
from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

from tests.support import checker, neighbours
from tests.support.builders import (
    HOST,
    ZONE,
    anti_affinity,
    claim,
    mounts,
    node_term,
    pod,
    spread,
    volume,
)

ZONES = "xyz"
_STALE_SECONDS = 60  # By which a service's view of the nodes may trail its view of the pods.
_LAG_SECONDS = 5  # By which our own watch of nodes may.
_sets = itertools.count()


def storage(namespace):
    """One claim for a single pod, and one in each zone."""
    kinds = {"solo": ((), "ReadWriteOncePod")}
    kinds |= {zone: ([node_term(ZONE, zone)], "ReadWriteMany") for zone in ZONES}
    for name, (terms, mode) in kinds.items():
        yield volume(f"{namespace}-{name}", *terms, mode=mode)
        yield claim(name, f"{namespace}-{name}", namespace=namespace, mode=mode, bound=True)


def pods_with_a_rule(random, **spec):
    """They are small, so that it is mostly their rule that holds them back."""
    name, kind = f"r{next(_sets)}", random.choice(["solo", "zonal", "host", "zone", "spread"])
    labels = {"app": name if kind == "spread" else kind}
    spec |= {"memory": random.choice(["1Gi", "4Gi"]), "cpu": "100m", "labels": labels}
    if kind == "spread":
        rule = {"topologySpreadConstraints": [spread(labels)]}
        return [pod(f"{name}-{i}", **spec, **rule) for i in range(len(ZONES))]
    if kind in ("solo", "zonal"):
        return [pod(name, volumes=mounts(kind if kind == "solo" else random.choice(ZONES)), **spec)]
    if kind == "zone" or random.random() < 0.7:  # The rest are kept away only by others' terms.
        spec["affinity"] = anti_affinity(labels, ZONE if kind == "zone" else HOST)
    # With a priority, kube-scheduler might choose victims itself, which the referee cannot judge.
    if "priorityClassName" not in spec and random.random() < 0.2:
        spec["schedulerName"] = "gpuslice-kube"
    return [pod(name, **spec)]


class _Binding(NamedTuple):
    pod: dict
    at: float
    rivals: list  # The live pods that one of the two does not allow in some place.
    peers: list  # The running pods that it spreads with, and itself.
    replicas: int  # How many such pods there have been, bound or not.


class RuleJudge:
    def __init__(self, clock=time.monotonic):
        self.claims = {}
        self._clock = clock
        self._labels = {}
        self._stays = defaultdict(list)  # Of each node: when it came, and when it left.
        self._created, self._replicas = {}, Counter()
        self._live, self._wary = {}, {}  # Bound pods by name: all, and those that repel others.
        self._bindings = []

    # Taking notes

    def see_node(self, node, gone):
        name = node["metadata"]["name"]
        self._labels[name], stays = node["metadata"]["labels"], self._stays[name]
        if gone:
            stays[-1][1] = self._clock()
        elif not stays or stays[-1][1] < inf:
            # The first nodes are there before any service starts.
            stays.append([self._clock() if self._created else -inf, inf])

    def see_pod(self, pod, gone):
        name = pod["metadata"]["name"]
        if name not in self._created:
            self._created[name] = self._clock()
            self._replicas[_set_of(pod)] += 1
        if gone or not (_node(pod) and checker.is_live(pod)):
            self._live.pop(name, None)
            self._wary.pop(name, None)
            return
        is_wary = neighbours.claims_of(pod) or neighbours.anti_affinity_of(pod)
        if name not in self._live:
            self._note_binding(pod, (self._live if is_wary else self._wary).values())
        self._live[name] = pod
        if is_wary:
            self._wary[name] = pod

    def _note_binding(self, pod, others):
        rivals = [
            other
            for other in others
            if neighbours.kept_apart_by(pod, other)
            or neighbours.share_a_single_pod_claim(pod, other, self.claims)
        ]
        peers = [
            each
            for each in ((*self._live.values(), pod) if neighbours.spread_of(pod) else ())
            if _set_of(each) == _set_of(pod) and "deletionTimestamp" not in each["metadata"]
        ]
        replicas = self._replicas[_set_of(pod)]
        if rivals or peers or neighbours.claims_of(pod):
            self._bindings.append(_Binding(pod, self._clock(), rivals, peers, replicas))

    # Verdicts

    def violations(self):
        checks = self._out_of_reach, self._beside_a_rival, self._too_uneven
        return [found for check in checks for each in self._bindings for found in check(each)]

    def tally(self):
        """Of the Bindings that could have broken a rule."""
        claims = [self.claims[k] for each in self._bindings for k in neighbours.claims_of(each.pod)]
        return {
            "with a volume in one zone": sum(bool(each.terms) for each in claims),
            "with a ReadWriteOncePod claim": sum(each.single_pod for each in claims),
            "while an anti-affinity ruled out a place": sum(
                any(neighbours.kept_apart_by(each.pod, other) for other in each.rivals)
                for each in self._bindings
            ),
            "while a pod of the same spread ran": sum(len(e.peers) > 1 for e in self._bindings),
        }

    def _out_of_reach(self, binding):
        pod = binding.pod
        if not neighbours.reaches_its_volumes(pod, self._labels[_node(pod)], self.claims):
            yield f"{_name(pod)} was bound to {_node(pod)}, which cannot mount its volume"

    def _beside_a_rival(self, binding):
        pod = binding.pod
        for other in binding.rivals:
            if self._may_have_been_hidden([pod, other], binding.at):
                continue
            both = f"{_name(pod)} and {_name(other)}"
            if neighbours.share_a_single_pod_claim(pod, other, self.claims):
                yield f"{both} used one ReadWriteOncePod claim"
            for key in neighbours.kept_apart_by(pod, other):
                if self._are_together(key, pod, other):
                    yield f"{both} ran in one {key}, against an anti-affinity"

    def _too_uneven(self, binding):
        """Only the ledger shows where pods were reserved, so this allows for any such place.

        When the last of the pods in one domain was placed, every other domain must have had
        nearly as many. That takes a certain number of replicas.
        """
        for rule in neighbours.spread_of(binding.pod):
            key = rule["topologyKey"]
            here = [each for each in binding.peers if self._are_together(key, binding.pod, each)]
            if len(here) < 2 or self._may_have_been_hidden(here, binding.at):
                continue
            span = self._span(here, binding.at)
            steady = (self._labels[name] for name in self._stays if self._stayed(name, *span))
            others = {each.get(key) for each in steady} - {self._labels[_node(here[0])][key], None}
            if len(here) + len(others) * (len(here) - rule["maxSkew"]) > binding.replicas:
                yield f"{_name(binding.pod)} made {len(here)} of {binding.replicas} in one {key}"

    def _are_together(self, key, first, second):
        return neighbours.are_together(key, *(self._labels[_node(e)] for e in (first, second)))

    def _may_have_been_hidden(self, pods, bound_at):
        """From each other, by the absence of a node while the last of them was placed."""
        (start, end), nodes = self._span(pods, bound_at), set(map(_node, pods))
        for stays in (self._stays[name] for name in nodes if len(nodes) > 1):
            returns = [*(came for came, _ in stays[1:]), inf]
            absences = zip((left for _, left in stays), returns, strict=True)
            if any(left < end and start < back for left, back in absences):
                return True
        return False

    def _span(self, pods, bound_at):
        """The last of these pods was placed among the nodes of some moment in this span."""
        youngest = max(self._created[_name(each)] for each in pods)
        return youngest - _STALE_SECONDS, bound_at + _LAG_SECONDS

    def _stayed(self, node, start, end):
        return any(came < start and end < left for came, left in self._stays[node])


def _name(pod):
    return pod["metadata"]["name"]


def _node(pod):
    return pod["spec"].get("nodeName")


def _set_of(pod):
    """The pods that spread together have one value of `app`, and the same constraint."""
    return pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get("app")
