"""The rights that each service needs, and asking the API server whether an account has them."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from gpuslice_core.kube.api import Api, decode
from gpuslice_core.kube.errors import Denied, missing_right
from gpuslice_core.model.record import Record


class Right(NamedTuple):
    """Cluster-wide, in the core API group."""

    verb: str
    resource: str


def _rights(*rules: str) -> tuple[Right, ...]:
    return tuple(
        Right(verb, resource)
        for rule in rules
        for resource, *verbs in [rule.split()]
        for verb in verbs
    )


NEEDED = {
    "watcher": _rights(
        "nodes list watch", "pods list watch", "namespaces list watch", "pods/status patch"
    ),
    "binder": _rights("pods/binding create", "pods get", "pods/status patch", "events create"),
    "gc": _rights("nodes get", "pods list delete", "pods/status patch", "events create"),
}


class _Verdict(Record, frozen=True):
    allowed: bool = False


class _Review(Record, frozen=True):
    status: _Verdict


async def require(api: Api, service: str) -> None:
    """Raises an outage that names each right which our own account lacks."""
    if lacking := await missing(api, NEEDED[service]):
        raise Denied(" ".join(missing_right(f"The {service}'s account", *r) for r in lacking))


async def missing(api: Api, rights: Sequence[Right]) -> list[Right]:
    answers = await asyncio.gather(*(_allowed(api, right) for right in rights))
    return [right for right, allowed in zip(rights, answers, strict=True) if not allowed]


async def _allowed(api: Api, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {"verb": right.verb, "resource": resource, "subresource": subresource}
    reply = await api.send(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        {"spec": {"resourceAttributes": attributes}},
    )
    return decode(reply, _Review).status.allowed
