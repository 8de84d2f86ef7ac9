"""Pacing."""

import time


class Every:
    """Call it to learn whether a chore is due. It is due at once, then once in each period."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due = 0.0

    def __call__(self) -> bool:
        if (now := time.monotonic()) < self._due:
            return False
        self._due = now + self._seconds
        return True

    def reset(self) -> None:
        self._due = 0.0
