"""Simulated copies of real nodes, from a saved `kubectl get nodes -o yaml` (or `-o json`)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from gpuslice.local import documents, manifests
from gpuslice.local.manifests import MAX_NODES, Manifest
from gpuslice_core.errors import InputError
from gpuslice_core.model import mig, names
from gpuslice_core.model.inventory import Card, Inventory, read_with_links
from gpuslice_core.model.node import PASSING_TAINTS
from gpuslice_core.model.objects import NodeObject
from gpuslice_core.model.resources import amounts
from gpuslice_core.model.text import counted, quoted

_Object = TypeVar("_Object")

SUFFIXES = (".yaml", ".yml", ".json")
_NVIDIA = "nvidia.com/"
_MOST_KINDS = 20


def read_nodes(path: Path, warn: Callable[[str], None]) -> list[Manifest]:
    nodes = []
    for number, raw in enumerate(of_kind(path, "Node", warn), start=1):
        if number > MAX_NODES:
            raise InputError(f"{path} has more than {MAX_NODES} nodes, which is the limit.")
        try:
            nodes.append(_copy(convert(raw, NodeObject), warn))
        except InputError as error:
            raise InputError(f"{path}, node {number}: {error}") from None
    return nodes


def objects(path: Path, tally: documents.Tally | None = None) -> Iterator[Manifest]:
    """Its documents, with each list replaced by its items."""
    for number, document in enumerate(documents.read(path, tally), start=1):
        yield from _unlisted(document, "", f"{path}, document {number}")


def _unlisted(document: object, implied_kind: str, place: str) -> Iterator[Manifest]:
    if isinstance(document, list):  # As `jq .items` leaves it.
        for item in document:
            yield from _unlisted(item, implied_kind, place)
    elif isinstance(document, dict) and isinstance(document.get("items"), list):
        # The API server's own lists name the kind once, on the list.
        kind = str(document.get("kind", "")).removesuffix("List")
        yield from _unlisted(document["items"], kind, place)
    elif isinstance(document, dict) and document:
        yield {"kind": implied_kind} | document if implied_kind else document
    elif document:
        raise InputError(f"{place}: {quoted(str(document))} is not a Kubernetes object.")


def convert(manifest: object, kind: type[_Object]) -> _Object:
    try:
        return msgspec.convert(manifest, kind)
    except msgspec.ValidationError as error:
        is_bare = re.match(r"Expected `str[^`]*`, got `(int|float|bool)`", str(error))
        hint = " Put the value in quotes, as kubectl requires." if is_bare else ""
        raise InputError(f"{error}.{hint}") from None


def tell_skipped(
    path: Path, kinds: Counter[str], known: Iterable[str], warn: Callable[[str], None]
) -> None:
    spelt = {kind.casefold(): kind for kind in known}
    for kind, count in sorted(kinds.most_common(_MOST_KINDS)):
        meant = spelt.get(unicodedata.normalize("NFKC", kind).casefold().strip(" ."))
        hint = f" Did you mean {meant}?" if meant else ""
        warn(f"{path}: skipped {counted(count, 'object')} of the kind {quoted(kind)}.{hint}")
    if len(kinds) > _MOST_KINDS:
        warn(f"{path}: skipped {counted(len(kinds) - _MOST_KINDS, 'more kind')}.")


def of_kind(path: Path, kind: str, warn: Callable[[str], None]) -> Iterator[Manifest]:
    """There must be one. The others are skipped with a warning."""
    kinds = Counter[str]()
    for found in objects(path):
        kinds[its := str(found.get("kind", ""))] += 1
        if its == kind:
            yield found
    count = kinds.pop(kind, 0)
    tell_skipped(path, kinds, [kind], warn)
    if not count:
        command = f"kubectl get {kind.lower()}s -o yaml"
        raise InputError(f"{path} holds no {kind}. Save it with: {command}")


def _copy(real: NodeObject, warn: Callable[[str], None]) -> Manifest:
    manifests.check_name(real.metadata.name)  # Before a warning prints it.
    allocatable = {k: v for k, v in real.status.allocatable.items() if not k.startswith(_NVIDIA)}
    cards, links, ignored = _inventory(real, warn)
    if ignored:
        warn(f"Node {real.metadata.name}: {ignored}")
    amounts(allocatable)  # Refuse now what is not a quantity.
    copy = manifests.node(real.metadata.name, cards, allocatable, links)
    copy["metadata"]["labels"] |= real.metadata.labels
    if cordoned := real.metadata.annotations.get(names.CORDONED):
        copy["metadata"]["annotations"][names.CORDONED] = cordoned
    # The copy is healthy, so the taints that mirror a node's conditions stay behind.
    taints = [t for t in real.spec.taints if not t.key.startswith(PASSING_TAINTS)]
    copy["spec"] = {"unschedulable": real.spec.unschedulable, "taints": msgspec.to_builtins(taints)}
    return copy


def _inventory(real: NodeObject, warn: Callable[[str], None]) -> Inventory:
    if names.INVENTORY in real.metadata.annotations:
        return read_with_links(real.metadata.annotations[names.INVENTORY])
    return Inventory(tuple(_cards_by_labels(real, warn)))


def _cards_by_labels(real: NodeObject, warn: Callable[[str], None]) -> list[Card]:
    name, labels = real.metadata.name, real.metadata.labels
    model, count, memory = (
        labels.get(f"{_NVIDIA}gpu.{k}", "") for k in ("product", "count", "memory")
    )
    model = model.removesuffix("-SHARED")
    profile = model.partition("-MIG-")[2]  # Under NVIDIA's MIG strategy `single`.
    if profile and not mig.PROFILE.fullmatch(profile):
        warn(f"Node {name} gets no cards: its labels show the MIG profile {quoted(profile)}.")
    elif count.isdecimal() and memory.isdecimal():
        if max(len(count), len(memory)) > documents.MAX_DIGITS:
            raise InputError(f"A label's number passes the limit of {documents.MAX_DIGITS} digits.")
        make = manifests.instances_of if profile else manifests.cards_of
        return make(name, int(count), profile or model, int(memory))
    elif count or model or f"{_NVIDIA}gpu" in real.status.allocatable:
        warn(f"Node {name} gets no cards: it needs the labels {_NVIDIA}gpu.count and gpu.memory.")
    return []
