"""The inventory: a node's cards, as its annotation lists them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.record import Record, encode

MAX_CARDS = 64
MAX_CARD_MIB = 2**24  # 16 TiB
MAX_INVENTORY_BYTES = 64 * 1024
TEGRA = "tegra"  # In place of a UUID, for the one card of a Jetson without NVML.

Uuid = Annotated[str, Meta(min_length=1, max_length=128)]
Mebibytes = Annotated[int, Meta(ge=0, le=MAX_CARD_MIB)]


class Card(Record, frozen=True):
    uuid: Uuid
    index: Annotated[int, Meta(ge=0, le=2**31)]
    model: Annotated[str, Meta(max_length=128)]
    memory_mib: Mebibytes = field(name="memoryMiB")
    healthy: bool
    shared_memory: bool = False  # Its memory is the node's RAM.
    problem: str = ""  # Why it is not healthy.
    # Held by processes that have no booking, such as a desktop or a plain container.
    outside_mib: Mebibytes = field(name="outsideMiB", default=0)
    exclusive: bool = False  # Its compute mode is EXCLUSIVE_PROCESS: one process at a time.


class _Inventory(Record, frozen=True):
    v: Literal[1]
    gpus: tuple[Card, ...]


def read_inventory(text: str) -> tuple[Card, ...]:
    raw = text.encode()
    if len(raw) > MAX_INVENTORY_BYTES:
        raise InputError(
            f"{names.INVENTORY} has {len(raw)} bytes; the limit is {MAX_INVENTORY_BYTES}"
        )
    try:
        cards = msgspec.json.decode(raw, type=_Inventory).gpus
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{names.INVENTORY} cannot be read: {error!s:.200}") from None
    if len(cards) > MAX_CARDS:
        raise InputError(f"{names.INVENTORY} lists {len(cards)} cards; the limit is {MAX_CARDS}")
    if len({card.uuid for card in cards}) < len(cards):
        raise InputError(f"{names.INVENTORY} lists a UUID twice")
    return cards


def write_inventory(cards: tuple[Card, ...]) -> str:
    return encode(_Inventory(1, cards)).decode()
