"""Putting a container under its limits, as the kubelet admits it."""

import os
import posixpath
import shutil
from pathlib import Path, PurePath

import msgspec

from gpuslice.agent.handover import Edits
from gpuslice.agent.limits import folder
from gpuslice.agent.limits.folder import Budget
from gpuslice.agent.settings import Settings
from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.assignment import Share
from gpuslice_core.model.budget import Namespace
from gpuslice_core.model.inventory import TEGRA
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.record import Record, encode
from gpuslice_core.model.report import Limits
from gpuslice_core.model.resources import containers
from gpuslice_core.model.text import quoted

_TERMS = "terms.json"


class Terms(Record, frozen=True):
    """What a container was given. It is kept in its folder, for whichever agent runs later."""

    limits: Limits  # Off, if its Namespace was exempt.
    shares: tuple[Share, ...]
    driver_mib: int = 0  # The limit that the driver was asked for.

    @property
    def paced(self) -> bool:
        return self.limits is Limits.ALL and any(0 < s.compute < 100 for s in self.shares)


def problem(settings: Settings) -> str:
    """Why no container could be limited."""
    if settings.limits is Limits.OFF:
        return ""
    if not (library := settings.limiter_dir / folder.LIBRARY).is_file():
        return f"There is no {library}. Use gpuslice's image, or `make limiter` and --limiter-dir."
    root, fix = settings.limits_dir, "Choose another --limits-dir (agent.limitsDir in the chart)."
    try:
        root.mkdir(parents=True, exist_ok=True)
        root.chmod(0o700)  # It holds files that anyone may write.
    except OSError as error:
        return f"The agent cannot write {root}: {error.strerror}. {fix}"
    if os.statvfs(root).f_flag & os.ST_NOEXEC:
        return f"No library can be loaded from {root}, which is mounted noexec. {fix}"
    return ""


def limits_of(namespace: Namespace | None, limits: Limits) -> Limits:
    """The node's limits, unless the Namespace has lesser ones. In doubt it is not exempt."""
    stated = namespace.hard_limits.strip().lower() if namespace else ""
    return next(each for each in Limits if each in (stated, limits))


def folder_of(settings: Settings, uid: str, container: str) -> Path:
    return settings.limits_dir / uid / container


def terms_in(own: Path) -> Terms:
    return msgspec.json.decode((own / _TERMS).read_bytes(), type=Terms)


def impose(edits: Edits, pod: PodObject, container: str, terms: Terms, settings: Settings) -> Edits:
    own = folder_of(settings, pod.metadata.uid, container)
    try:
        if not own.exists():
            _create(own, terms, settings)
        terms = terms_in(own)
    except OSError as error:
        raise InputError(f"The agent cannot write {own}: {error.strerror}.") from None
    except msgspec.DecodeError:  # A power cut can leave the files empty.
        raise InputError(f"Its folder {own} is damaged. Create the pod again.") from None
    if terms.limits is Limits.OFF:
        return edits
    _refuse_shadows(pod, container)
    env = {"NVIDIA_GPU_MEMORY_REQUEST": "0", "NVIDIA_GPU_MEMORY_LIMIT": str(terms.driver_mib)}
    return edits._replace(
        env=edits.env | (env if terms.driver_mib else {}),
        mounts={**edits.mounts, **folder.mounts(own)},
        writable={folder.INSIDE / folder.TALLY},
    )


def _create(own: Path, terms: Terms, settings: Settings) -> None:
    """It appears whole or not at all."""
    draft = own.with_name(f".{own.name}")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    (draft / _TERMS).write_bytes(encode(terms))
    if terms.limits is not Limits.OFF:
        library = settings.limiter_dir / (folder.PACED_LIBRARY if terms.paced else folder.LIBRARY)
        budgets = (
            Budget("*" if s.uuid == TEGRA else s.uuid, s.memory_mib, s.compute * terms.paced)
            for s in terms.shares
        )
        folder.fill(draft, library, budgets, settings.context_mib)
    draft.rename(own)


def _refuse_shadows(pod: PodObject, container: str) -> None:
    """A pod's own mount wins over ours at the same path or below, but not above."""
    mounts = next(each.volume_mounts for _, each in containers(pod.spec) if each.name == container)
    for mount in mounts:
        path = PurePath(posixpath.normpath("/" + mount.mount_path.lstrip("/")))
        if path == folder.PRELOAD or path.is_relative_to(folder.INSIDE):
            raise InputError(
                f"Its mount at {quoted(mount.mount_path)} would hide the limiter. Remove it, or "
                f"have the Namespace annotated with {names.HARD_LIMITS}=off."
            )
