"""What `gpuslice status --output json` prints, and the dashboard draws."""

from msgspec import Struct, field
from msgspec.structs import replace

from gpuslice_core.diagnosis.findings import GangView
from gpuslice_core.model.report import Layer, Limit, Limits, Use


def standing(is_guaranteed: bool) -> str:
    return "guaranteed" if is_guaranteed else "borrowed"


class UseView(Struct, rename="camel"):
    """On the card where each figure is highest."""

    since: int
    memory_mib: int = field(name="memoryMiB")
    peak_mib: int = field(name="peakMiB")
    compute: int | None
    peak_compute: int
    idle_since: int  # 0 unless it is idle.
    forfeit: bool  # It has been idle for its gpuslice.io/idle-after, and is the first to go.

    @classmethod
    def of(cls, use: Use) -> "UseView":
        return cls(**{name: getattr(use, name) for name in cls.__struct_fields__})


class Holder(Struct, rename="camel"):
    namespace: str
    name: str
    memory_mib: int = field(name="memoryMiB")
    compute: int
    terminating: bool
    limit: Limit | None = None  # None where the node has no limits, or the pod has whole cards.
    use: UseView | None = None  # None without a current measurement.
    created: int = 0
    owner: str = ""  # Like Deployment/web.


class CardView(Struct, rename="camel"):
    uuid: str
    index: int
    model: str
    healthy: bool
    cordoned: bool
    memory_mib: int = field(name="memoryMiB")
    booked_memory_mib: int = field(name="bookedMemoryMiB", default=0)
    booked_compute: int = 0
    pods: list[Holder] = []
    free_memory_mib: int = field(name="freeMemoryMiB", default=0)
    stranded_memory_mib: int = field(name="strandedMemoryMiB", default=0)
    outside_memory_mib: int = field(name="outsideMemoryMiB", default=0)
    exclusive: bool = False


class NodeView(Struct):
    name: str
    ready: bool
    cordoned: bool
    cards: list[CardView]
    problems: list[str]
    address: str = ""
    taints: list[str] = []  # As kubectl writes them.
    limits: Limits = Limits.OFF
    layer: Layer = Layer.NONE


class WaitingView(Struct):
    namespace: str
    name: str
    priority: int
    requests: list[str]
    reason: str
    created: int = 0
    gang: str = ""  # The name of the gang that it must start with.
    owner: str = ""


class Ghost(Struct):
    """A pod on a node that no longer exists."""

    namespace: str
    name: str
    node: str


class Held(Struct):
    """A pod's part of a card of which no more is known."""

    node: str
    uuid: str
    pod: Holder


class ModelTotal(Struct, rename="camel"):
    """What one namespace holds of one model."""

    model: str
    pods: int
    cards: float  # By memory: 4Gi of a 16Gi card is 0.25.
    memory_mib: int = field(name="memoryMiB")
    compute: int


class Pool(Struct, rename="camel"):
    """All cards of one model."""

    model: str
    cards: int
    nodes: int
    memory_mib: int = field(name="memoryMiB")
    booked_memory_mib: int = field(name="bookedMemoryMiB")
    stranded_memory_mib: int = field(name="strandedMemoryMiB")
    outside_memory_mib: int = field(name="outsideMemoryMiB")


class Total(Struct, rename="camel"):
    namespace: str
    pods: int = 0  # That hold a card.
    cards: int = 0  # Of which they hold any part.
    memory_mib: int = field(name="memoryMiB", default=0)
    compute: int = 0
    waiting: int = 0
    models: list[ModelTotal] = []


class Survey(Struct):
    nodes: list[NodeView]
    waiting: list[WaitingView]
    ghosts: list[Ghost] = field(name="stranded")  # Not stranded memory: an older, public name.
    namespaces: list[Total] = []
    gangs: list[GangView] = []
    models: list[Pool] = []  # Only in a survey of all namespaces.
    held: list[Held] | None = None  # In place of `nodes`, for one who may see a namespace alone.

    def of_namespace(self, namespace: str) -> "Survey":
        """Its pods, and the cards that they hold. A card's figures still count all who share it."""
        nodes = []
        for node in self.nodes:
            cards = [
                replace(card, pods=own)
                for card in node.cards
                if (own := [pod for pod in card.pods if pod.namespace == namespace])
            ]
            nodes += [replace(node, cards=cards)] if cards else []
        return Survey(
            nodes,
            [pod for pod in self.waiting if pod.namespace == namespace],
            [pod for pod in self.ghosts if pod.namespace == namespace],
            [total for total in self.namespaces if total.namespace == namespace],
            [gang for gang in self.gangs if gang.namespace == namespace],
            held=self.held,
        )
