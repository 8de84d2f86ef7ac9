"""The CSV files of Alibaba's openb trace, as nodes and pods."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpuslice.local import manifests, table
from gpuslice.local.manifests import Manifest
from gpuslice.local.table import Row
from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.inventory import MAX_CARDS
from gpuslice_core.model.text import NAME_RULE, is_name

MAX_PODS = 200_000

# The trace gives no card sizes, and its pods ask for shares of a card, so the size changes no
# placement. Its models G2 and G3 are undisclosed.
_CARD_GIB = {"P100": 16, "T4": 16, "V100M16": 16, "V100M32": 32, "A10": 24}
_OTHER_CARD_GIB = 32


def read_nodes(path: Path) -> list[Manifest]:
    return _read(
        path, ("sn", "cpu_milli", "memory_mib", "gpu", "model"), _node, manifests.MAX_NODES
    )


def read_pods(path: Path) -> list[Manifest]:
    return _read(path, ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"), _pod, MAX_PODS)


def _read(
    path: Path, columns: Sequence[str], build: Callable[[str, Row], Manifest], limit: int
) -> list[Manifest]:
    found: dict[str, Manifest] = {}
    for row in table.rows(path, columns):
        name = row.text(columns[0])
        if not is_name(name):
            raise row.error(columns[0], NAME_RULE)
        if name in found:
            raise row.error(columns[0], "An earlier row has the same name.")
        if len(found) == limit:
            raise InputError(f"{path} has more than {limit} rows, which is the limit.")
        found[name] = build(name, row)
    if not found:
        raise InputError(f"{path} has no rows below its header.")
    return list(found.values())


def _resources(row: Row) -> dict[str, str]:
    return {"cpu": f"{row.number('cpu_milli')}m", "memory": f"{row.number('memory_mib')}Mi"}


def _node(name: str, row: Row) -> Manifest:
    model = row.text("model")
    size = _CARD_GIB.get(model.upper(), _OTHER_CARD_GIB) * 1024
    cards = manifests.cards_of(name, row.number("gpu", MAX_CARDS), model, size)
    return manifests.node(name, cards, _resources(row))


def _pod(name: str, row: Row) -> Manifest:
    limits, annotations = {}, {}
    if cards := row.number("num_gpu", MAX_CARDS):
        limits[names.GPU] = str(cards)
        if not (share := row.number("gpu_milli", 1000)):
            raise row.error("gpu_milli", "A pod with cards needs 1 to 1000 thousandths of each.")
        if share < 1000:
            limits[names.COMPUTE] = str(-(-share // 10))
        if models := row.text("gpu_spec"):
            annotations[names.MODELS] = models.replace("|", ",")
    container = {
        "name": "main",
        "image": "busybox",
        "resources": {"requests": _resources(row), "limits": limits},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "schedulerName": names.STREAM_LANE,
            "automountServiceAccountToken": False,
            "containers": [container],
        },
    }
