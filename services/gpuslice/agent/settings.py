"""What the agent is told about its node."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    node: str
    kubelet_dir: Path
    plugin_dir: Path
    host_root: Path
    margin_mib: int
    shared_mib: int  # 0 leaves it to `shared_percent`.
    shared_percent: int
    recovery: float
    poll: float
    cdi: bool
    unit_mib: int  # Of the variables that gpushare's users read.
    caps: tuple[str, ...]
    evict: bool
    overuse_grace: float
    tolerance_mib: int
