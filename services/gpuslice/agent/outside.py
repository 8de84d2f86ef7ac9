"""Card memory that is in use with no booking, as by a desktop or a plain container."""

from collections import Counter
from collections.abc import Mapping

_STEP_MIB = 256


def unbooked(
    booked: Mapping[str, Counter[str]], used: Mapping[str, Counter[str]], untraced: Counter[str]
) -> Counter[str]:
    """Bytes by card. `booked` and `used` are by pod UID, then by card.

    A process that the agent cannot see, as in a nested pid namespace, may be a pod's. It counts
    only beyond what pods have booked and are not seen to use.
    """
    found, spare = Counter[str](), Counter[str]()
    for uid, own in used.items():
        found.update({card: n for card, n in own.items() if card not in booked.get(uid, ())})
    for uid, own in booked.items():
        spare.update(own - used.get(uid, Counter()))
    return found + (untraced - spare)


def steadied(mib: int, published: int, tolerance_mib: int) -> int:
    """The figure to publish. It is never too low, and moves in steps: each costs a write."""
    if mib <= tolerance_mib:
        return 0
    if published - 2 * _STEP_MIB < mib <= published:
        return published
    return -(-mib // _STEP_MIB) * _STEP_MIB
