"""The part of another tool's request that our resources cannot express.

The webhook writes a translated request twice: as resources that are safe by themselves, and as an
annotation that refines them. Quotas and older releases see only the resources.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, field

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.record import Record, encode

# Fractions of a card are in parts per billion, so that every reader rounds them alike.
WHOLE_PPB = 10**9
PERCENT_PPB = WHOLE_PPB // 100


class Exact(Record, frozen=True):
    # Memory as a fraction of the card. If the container asks for an amount too, the larger counts.
    memory_ppb: Annotated[int, Meta(ge=0, le=WHOLE_PPB)] = field(name="memoryPPB", default=0)
    # The compute to book, where the resource is higher because it stands in for that fraction.
    compute: Annotated[int, Meta(ge=0, le=100)] | None = None
    # The card must have some compute unbooked, even if the container books none.
    needs_free_compute: bool = False

    def rounds_to(self, compute: int) -> bool:
        """Whether the webhook would write this `gpuslice.io/compute` beside it."""
        if not self.memory_ppb:
            return self.compute is None
        return max(self.memory_ppb // PERCENT_PPB, self.compute or 0, 1) == compute


AS_WRITTEN = Exact()


def read_exact_shares(annotations: Mapping[str, str]) -> dict[str, Exact]:
    """By container."""
    if (text := annotations.get(names.EXACT_SHARES)) is None:
        return {}
    try:
        return msgspec.json.decode(text, type=dict[str, Exact])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{names.EXACT_SHARES} cannot be read: {error!s:.200}. Only the webhook should write "
            "it. Remove it, and create the pod again."
        ) from None


def write_exact_shares(shares: Mapping[str, Exact]) -> dict[str, str]:
    """The annotations to add: none, if the resources say everything."""
    needed = {container: exact for container, exact in shares.items() if exact != AS_WRITTEN}
    return {names.EXACT_SHARES: encode(needed).decode()} if needed else {}
