"""A pod's status in the detail that explains why it does not run.

`PodObject` leaves these fields out, since the services decode it for every pod of the cluster.
"""

from gpuslice_core.model.objects import Condition
from gpuslice_core.model.record import Record


class Stop(Record, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class State(Record, frozen=True):
    waiting: Stop | None = None
    terminated: Stop | None = None


class ContainerStatus(Record, frozen=True):
    name: str = ""
    state: State = State()


class Status(Record, frozen=True):
    phase: str = "Pending"
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        return next((found for found in self.conditions if found.type == kind), None)
