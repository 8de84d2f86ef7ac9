"""The fields of Kubernetes objects that we read.

Decoding straight into these skips everything else, which is most of an object.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import field

from gpuslice_core.model.record import Record
from gpuslice_core.model.selectors import (
    NodeTerm,
    PreferredTerm,
    Selector,
    Taint,
    Toleration,
    selector_of,
)

# etcd holds 1.5 MiB. A pod near that may be too large to fence, so we never bind one.
MAX_POD_BYTES = 2**20

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Owner(Record, frozen=True):
    kind: str
    uid: str
    name: str = ""
    controller: bool = False


class Metadata(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Record, frozen=True):
    metadata: Metadata


class Condition(Record, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None

    @property
    def since(self) -> int:
        """0 if unknown. Whoever writes a status can put a year there that Python refuses."""
        with suppress(ValueError):
            return int(datetime.fromisoformat(self.last_transition_time or "").timestamp())
        return 0


class Resources(Record, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(Record, frozen=True):
    name: str = ""
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(name="hostIP", default="")
    protocol: str = "TCP"


class RestartRule(Record, frozen=True):
    action: str = ""


class VolumeMount(Record, frozen=True):
    mount_path: str = ""
    bind_mount_options: Any = None


class Container(Record, frozen=True):
    name: str
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class LabelSelector(Record, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()

    @property
    def requirements(self) -> Selector:
        return selector_of(self.match_labels) + self.match_expressions


class PodTerm(Record, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedPodTerm(Record, frozen=True):
    weight: int
    pod_affinity_term: PodTerm


class PodAffinity(Record, frozen=True):
    required: tuple[PodTerm, ...] = field(name=_REQUIRED, default=())
    preferred: tuple[WeightedPodTerm, ...] = field(name=_PREFERRED, default=())


class NodeSelector(Record, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(Record, frozen=True):
    required: NodeSelector | None = field(name=_REQUIRED, default=None)
    preferred: tuple[PreferredTerm, ...] = field(name=_PREFERRED, default=())


class Affinity(Record, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Record, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    @property
    def is_required(self) -> bool:
        return self.when_unsatisfiable == "DoNotSchedule"


class SchedulingGroup(Record, frozen=True):
    pod_group_name: str = ""


class WorkloadRef(Record, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Record, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    preemption_policy: str = ""
    runtime_class_name: str = ""
    restart_policy: str = "Always"
    host_network: bool = False
    host_users: bool | None = None
    resources: Resources = Resources()
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[Any, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claims: tuple[Any, ...] = ()
    scheduling_group: SchedulingGroup | None = None  # From Kubernetes 1.36.
    workload_ref: WorkloadRef | None = None  # In 1.35 only.


class ContainerStatus(Record, frozen=True):
    name: str
    container_id: str = field(name="containerID", default="")
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodStatus(Record, frozen=True):
    phase: str = "Pending"
    nominated_node_name: str = ""
    start_time: str = ""  # Whoever writes a status can put a year here that Python refuses.
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodRef(Record, frozen=True):
    """One pod, and never a later one of the same name."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class PodObject(Object, frozen=True):
    spec: PodSpec
    status: PodStatus = PodStatus()
    oversized: bool = False  # Set on decoding.
    torch_env: dict[str, str] | None = None  # Likewise: the variables with a PyTorchJob's size.

    @property
    def ref(self) -> PodRef:
        return PodRef(self.metadata.namespace, self.metadata.name, self.metadata.uid)

    @property
    def pytorch_job(self) -> Owner | None:
        for owner in self.metadata.owner_references:
            if owner.kind == "PyTorchJob" and owner.controller:
                return owner
        return None

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def awaits_finalizers(self) -> bool:
        """Deleting it again would change nothing.

        A grace of 0 does not show that by itself. The API server writes it first and removes the
        pod second, and stops in between if its caller hangs up.
        """
        return self.metadata.deletion_grace_period_seconds == 0 and bool(self.metadata.finalizers)

    def condition(self, kind: str) -> Condition | None:
        """The condition of this type, if it is true."""
        return next(
            (c for c in self.status.conditions if (c.type, c.status) == (kind, "True")), None
        )

    @property
    def unschedulable(self) -> Condition | None:
        """The condition that says why the pod has no node."""
        for condition in self.status.conditions:
            if (condition.type, condition.status) == ("PodScheduled", "False"):
                return condition
        return None


class NodeSpec(Record, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Address(Record, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Record, frozen=True):
    addresses: tuple[Address, ...] = ()
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    def condition(self, kind: str) -> Condition | None:
        return next((found for found in self.status.conditions if found.type == kind), None)

    @property
    def ready(self) -> bool:
        return any((c.type, c.status) == ("Ready", "True") for c in self.status.conditions)

    @property
    def out_of_service(self) -> bool:
        """An administrator vouches that the node is shut down, and its kubelet is silent."""
        return not self.ready and any(
            taint.key == "node.kubernetes.io/out-of-service" for taint in self.spec.taints
        )


class Subject(Record, frozen=True):
    namespace: str = ""
    name: str = ""


class EventObject(Object, frozen=True):
    involved_object: Subject = Subject()
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
