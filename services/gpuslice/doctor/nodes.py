"""Which nodes offer cards, which should but do not, and where another plugin competes."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from gpuslice.doctor.finding import Finding, Level
from gpuslice.doctor.platform import OPERATOR_LABEL
from gpuslice_core.dialects import TRANSLATED_BY_DEFAULT
from gpuslice_core.kube import listing, slices
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.inventory import read_with_links
from gpuslice_core.model.node import Node, looks_like_gpu_node, read_node
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.rivals import DRA_DRIVER, mig_resources, rival_resources
from gpuslice_core.model.text import counted, some_of

_PUBLISH = "See that the agent runs there: kubectl get pods -A -l app.kubernetes.io/component=agent"
_REPAIR = "See `nvidia-smi -q` and the kernel log on the node. It reopens by itself."
_TURN_OFF = (
    "Drain each node and take the other plugin off it. With the NVIDIA GPU Operator, set its "
    "devicePlugin.enabled=false."
)
_PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"

_Complaint = tuple[str, Level, str, str]


async def check(api: Api, nodes: Sequence[NodeObject], installed: bool) -> AsyncIterator[Finding]:
    complaints: defaultdict[_Complaint, list[str]] = defaultdict(list)
    offering = cards = 0
    said, under_dra = "", await _under_dra(api)
    for found in nodes:
        node = read_node(found)
        healthy = sum(card.healthy for card in node.cards)
        offering, cards = offering + bool(healthy), cards + healthy
        if agent := found.condition(names.OFFERING):
            said = f"The agent on {found.metadata.name} says: {agent.message}"
        for complaint in _complaints(found, node, found.metadata.name in under_dra):
            complaints[complaint].append(found.metadata.name)
    if cards:
        yield Finding("nodes", "ok", f"{counted(cards, 'card')} on {counted(offering, 'node')}.")
    else:
        # A pool that has scaled to zero is no fault.
        broken = installed and any(map(looks_like_gpu_node, nodes))
        fix = said or (_PUBLISH if installed else "The agent publishes them once it is installed.")
        yield Finding("nodes", "error" if broken else "warning", "No node offers a card.", fix)
    for (name, level, what, fix), where in complaints.items():
        yield Finding(name, level, f"{some_of(where)}: {what}.", fix)
    if not any(name == "plugins" for name, *_ in complaints):
        yield Finding("plugins", "ok", "No other GPU plugin offers cards.")


async def _under_dra(api: Api) -> set[str]:
    if not (kind := await slices.kind(api)):
        return set()
    theirs = listing.each(api, kind, fieldSelector=f"spec.driver={DRA_DRIVER}")
    return {each.spec.node_name async for each in theirs}


def _complaints(found: NodeObject, node: Node, under_dra: bool) -> Iterator[_Complaint]:
    rivals = rival_resources(node.allocatable) + [f"DRA devices of {DRA_DRIVER}"] * under_dra
    if any(card.is_mig for card in node.cards):
        rivals += mig_resources(node.allocatable)
    agent, has_gpus = found.condition(names.OFFERING), under_dra or looks_like_gpu_node(found)
    if (node.labels.get(_PLUGIN_LABEL), node.labels.get(OPERATOR_LABEL)) == ("false", "true"):
        what = f"with {_PLUGIN_LABEL}=false, the GPU Operator's validator never finishes"
        fix = "Set the operator's devicePlugin.enabled=false once all nodes have moved over."
        yield "platform", "warning", what, fix
    if node.cards and (why := read_with_links(found.metadata.annotations[names.INVENTORY]).ignored):
        yield "nodes", "warning", why.rstrip("."), "Correct or remove them."
    if node.problem:
        yield "nodes", "error", node.problem, "Correct or remove the annotation."
    elif agent and agent.status != "True":
        if has_gpus:
            yield "agent", "warning", f"it offers no card ({agent.reason})", agent.message
    elif has_gpus and not node.cards:
        yield "nodes", "warning", "GPUs, but no inventory", _PUBLISH
    elif node.cards and names.GPU not in node.allocatable:
        yield "nodes", "warning", f"cards, but no {names.GPU} slots", _PUBLISH
    elif closed := [card for card in node.cards if not card.healthy]:
        why = " ".join(f"Card {card.index}: {card.problem or 'unhealthy'}." for card in closed)
        yield "agent", "warning", f"{counted(len(closed), 'card')} closed. {why[:-1]}", _REPAIR
    if rivals and names.GPU in node.allocatable and any(card.healthy for card in node.cards):
        what = f"the same cards are also offered as {', '.join(rivals)}"
        yield "plugins", "error", what, _TURN_OFF
    elif rivals:
        what = f"another plugin offers {', '.join(rivals)}"
        if not TRANSLATED_BY_DEFAULT.isdisjoint(rivals):
            what += ". With gpuslice installed, its new pods wait until a node has moved over"
        yield "plugins", "warning", what, _TURN_OFF
