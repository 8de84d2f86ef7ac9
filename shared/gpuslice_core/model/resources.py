"""What a pod takes from its node, apart from cards: Kubernetes' own arithmetic."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from gpuslice_core.model import names
from gpuslice_core.model.objects import Container, ContainerStatus, PodObject, PodSpec, PodStatus
from gpuslice_core.model.quantity import LARGEST, milli
from gpuslice_core.model.selectors import ANY_ADDRESS, HostPort

# CPU in thousandths of a core, everything else in its own unit.
Amounts = dict[str, int]

# A resource named with this prefix is backed by DRA, and no node lists it.
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"

_RESIZABLE = ("cpu", "memory")


class Role(StrEnum):
    INIT = "init"  # Runs to its end before the next container starts.
    SIDECAR = "sidecar"  # Starts among the init containers, and stays.
    MAIN = "main"


def containers(spec: PodSpec) -> Iterator[tuple[Role, Container]]:
    """The pod's containers in the order in which they start."""
    for container in spec.init_containers:
        yield Role.SIDECAR if container.restart_policy == "Always" else Role.INIT, container
    for container in spec.containers:
        yield Role.MAIN, container


def peak(uses: Iterable[tuple[Role, Mapping[str, int]]]) -> Amounts:
    """The most that containers, given in starting order, use of each thing at any one time."""
    running: Amounts = {}
    most: Amounts = {}
    for role, use in uses:
        for name, amount in use.items():
            now = running.get(name, 0) + amount
            most[name] = max(most.get(name, 0), now)
            if role is not Role.INIT:
                running[name] = now
    return most


def pod_resources(pod: PodObject) -> Amounts:
    statuses = {
        status.name: status
        for status in pod.status.container_statuses + pod.status.init_container_statuses
    }
    refused = any(
        (condition.type, condition.reason) == ("PodResizePending", "Infeasible")
        for condition in pod.status.conditions
    )

    def use(container: Container) -> Amounts:
        wanted = _in_milli(container.resources.limits | container.resources.requests)
        return _while_resized(wanted, statuses.get(container.name), refused)

    own = peak((role, use(container)) for role, container in containers(pod.spec))
    if shared := _in_milli(pod.spec.resources.requests):
        # The pod's status also sums up resources that only its containers request.
        held = _while_resized(shared, pod.status, refused)
        own |= {name: held.get(name, 0) for name in shared}
    total = Counter({name: n for name, n in own.items() if not name.startswith(DEVICE_CLASS)})
    total.update(_in_milli(pod.spec.overhead))
    # These two are booked on cards. No node advertises them.
    del total[names.MEMORY], total[names.COMPUTE]
    return _in_units(total) | {"pods": 1}


def _while_resized(
    wanted: Amounts, status: ContainerStatus | PodStatus | None, refused: bool
) -> Amounts:
    """A container or a pod that is being resized may still hold more than its spec now asks."""
    if not (status and status.resources):
        return wanted
    # The kubelet will never grant a resize that it has refused.
    most = {name: n for name, n in wanted.items() if not (refused and name in _RESIZABLE)}
    for held in (status.resources.requests, status.allocated_resources):
        for name, amount in _in_milli(held).items():
            most[name] = max(most.get(name, 0), amount)
    return most


def amounts(quantities: Mapping[str, str]) -> Amounts:
    return _in_units(_in_milli(quantities))


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(port.host_port, port.protocol, port.host_ip or ANY_ADDRESS)
        for role, container in containers(spec)
        if role is not Role.INIT
        for port in container.ports
        if port.host_port
    )


def _in_milli(quantities: Mapping[str, str]) -> Amounts:
    return {name: milli(quantity) for name, quantity in quantities.items()}


def _in_units(thousandths: Mapping[str, int]) -> Amounts:
    return {
        name: min(amount if name == "cpu" else -(-amount // 1000), LARGEST)
        for name, amount in thousandths.items()
        if amount > 0
    }
