"""Which nodes offer cards, which should but do not, and where another plugin competes."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from gpuslice.doctor.finding import Finding, Level, some
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.node import Node, read_node
from gpuslice_core.model.rivals import rival_resources
from gpuslice_core.model.text import counted

# NVIDIA's feature discovery sets the first two, and Node Feature Discovery the third.
_GPU_LABELS = {
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "feature.node.kubernetes.io/pci-10de.present",
}
_PUBLISH = f"Give each GPU node a {names.INVENTORY} annotation and {names.GPU} slots."
_TURN_OFF = (
    "Drain each node and take the other plugin off it. With the NVIDIA GPU Operator, label it "
    "nvidia.com/gpu.deploy.device-plugin=false."
)

_Complaint = tuple[str, Level, str, str]


async def check(api: Api) -> AsyncIterator[Finding]:
    complaints: defaultdict[_Complaint, list[str]] = defaultdict(list)
    offering = cards = 0
    async for found in listing.each(api, listing.NODES):
        node = read_node(found)
        offering, cards = offering + bool(node.cards), cards + len(node.cards)
        for complaint in _complaints(node):
            complaints[complaint].append(found.metadata.name)
    if cards:
        yield Finding("nodes", "ok", f"{counted(cards, 'card')} on {counted(offering, 'node')}.")
    else:
        yield Finding("nodes", "warning", "No node has an inventory of cards.", _PUBLISH)
    for (name, level, what, fix), where in complaints.items():
        yield Finding(name, level, f"{some(where)}: {what}.", fix)
    if not any(name == "plugins" for name, *_ in complaints):
        yield Finding("plugins", "ok", "No other GPU plugin offers cards.")


def _complaints(node: Node) -> Iterator[_Complaint]:
    rivals = rival_resources(node.allocatable)
    if node.problem:
        yield "nodes", "error", node.problem, "Correct or remove the annotation."
    elif not node.cards and (rivals or _GPU_LABELS & node.labels.keys()):
        yield "nodes", "warning", "GPUs, but no inventory", _PUBLISH
    elif node.cards and names.GPU not in node.allocatable:
        yield "nodes", "warning", f"cards, but no {names.GPU} slots", _PUBLISH
    if rivals and names.GPU in node.allocatable:
        what = f"the same cards are also offered as {', '.join(rivals)}"
        yield "plugins", "error", what, _TURN_OFF
    elif rivals:
        yield "plugins", "warning", f"another plugin offers {', '.join(rivals)}", _TURN_OFF
