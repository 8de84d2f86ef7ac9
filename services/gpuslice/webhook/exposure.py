"""Containers that see other cards than they were given. They are allowed: monitors need it."""

from collections.abc import Collection, Iterator

from gpuslice_core.model.record import Record
from gpuslice_core.model.text import quoted

_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_NO_CARD = ("", "void", "none")


class _Variable(Record, frozen=True):
    name: str = ""
    value: str = ""
    value_from: object = None


class _SecurityContext(Record, frozen=True):
    privileged: bool = False


class _Container(Record, frozen=True):
    name: str
    env: tuple[_Variable, ...] = ()
    security_context: _SecurityContext = _SecurityContext()


class _Spec(Record, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class Pod(Record, frozen=True):
    """The services that read every pod have no use for these fields, so `PodObject` lacks them."""

    spec: _Spec


def warnings(pod: Pod, asking: Collection[str]) -> Iterator[str]:
    """`asking` names the containers that ask for cards."""
    for container in pod.spec.init_containers + pod.spec.containers:
        who = f"Container {quoted(container.name)}"
        if asking and container.security_context.privileged:
            yield f"{who} is privileged, so it sees every card of its node, booked or not."
        for variable in (each for each in container.env if each.name == _VARIABLE):
            if container.name in asking:
                yield f"{who} sets {_VARIABLE}, which replaces the cards that it booked. Remove it."
            elif variable.value_from or variable.value not in _NO_CARD:
                yield f"{who} sets {_VARIABLE}, so it may use cards that other pods have booked."
