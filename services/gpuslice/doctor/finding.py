"""A finding. This is what `gpuslice doctor --output json` prints."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "warning", "error"]


class Finding(Struct):
    check: str
    level: Level
    message: str
    fix: str = ""
