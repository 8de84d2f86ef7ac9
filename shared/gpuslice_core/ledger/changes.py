"""What an object on the API server means for the ledger, as arguments for mirror.lua."""

from gpuslice_core.model import names
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.node import read_node
from gpuslice_core.model.objects import NodeObject, Object, PodObject
from gpuslice_core.model.pod import is_bindable, is_ours, read_pod
from gpuslice_core.model.record import encode

Change = tuple[str | bytes | bool, ...]


def of_node(node: NodeObject) -> tuple[Change, str]:
    """The change, and what is wrong with the object, if anything."""
    record = read_node(node)
    return ("node", node.metadata.name, encode(record), node.out_of_service), record.problem


def of_namespace(namespace: Object) -> tuple[Change, str]:
    return ("namespace", namespace.metadata.name, encode(namespace.metadata.labels)), ""


def of_pod(pod: PodObject) -> tuple[Change, str]:
    uid, node = pod.metadata.uid, pod.spec.node_name
    if node and pod.finished:
        return ("finished", uid, node, str(pod.ref)), ""
    if node:
        booking = read_booking(pod)
        return ("bound", uid, node, encode(booking), pod.terminating), booking.problem
    if is_ours(pod) and is_bindable(pod):
        told = pod.unschedulable.message if pod.unschedulable else ""
        record, version = read_pod(pod), pod.metadata.resource_version
        woken = record.kube_lane and pod.metadata.annotations.get(names.WOKEN, "")
        return ("unbound", uid, encode(record), version, told, woken), ""
    return ("unbound", uid, False), ""


def node_gone(name: str) -> Change:
    return "node_gone", name


def namespace_gone(name: str) -> Change:
    return "namespace_gone", name


def pod_gone(uid: str) -> Change:
    return "gone", uid
