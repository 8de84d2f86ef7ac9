"""Reading the cards through NVML. Every call may block, so the agent makes them in a thread.

`make hardware` runs this file where nothing is installed, so pynvml is its only dependency.
"""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pynvml
from pynvml import NVMLError

from gpuslice.agent.nvml_links import read_links
from gpuslice_core.model import mig
from gpuslice_core.model.links import Links
from gpuslice_core.model.quantity import MIB

_T = TypeVar("_T")

_NOT_GIVEN = (
    "this pod was not given it. Set the chart's `platform`, or its `runtimeClass` "
    "(runtimeClassName: nvidia); or run `nvidia-ctk runtime configure --set-as-default`, and "
    "delete the pod."
)
_START_FAILURES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "On a node without GPUs there is nothing to do. Otherwise "
    f"install the driver (on GKE, into the agent's --library-dir). If it is there, {_NOT_GIVEN}",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "Load the NVIDIA kernel module on the node. If it is "
    f"loaded, {_NOT_GIVEN}",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was upgraded. Reboot the node.",
}
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# A place that is empty, or whose MIG instance this process may not see.
_NO_INSTANCE = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION, *_UNSUPPORTED)

_RECOVERY_ACTION = 230  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which nvidia-ml-py 12.560 lacks.
_RECOVERIES = {
    1: "a reset of the card",
    2: "a reboot of the node",
    3: "an end to its peer-to-peer traffic",
    4: "a drain and a reset of the card",
    5: "a recovery of its IMEX domain",
    6: "a reset of its bus",
    7: "a reboot of the system",
}


class NoNvml(Exception):
    """The message names the cause and the likely fix."""


class MigIds(NamedTuple):
    gpu_instance: int
    compute_instance: int


class _MemoryLimits(ctypes.Structure):
    """nvmlGetMemoryLimits_v1_t, of drivers from R615 on. nvidia-ml-py 12.560 lacks it."""

    _fields_ = (
        ("cgroup", ctypes.c_char_p),
        *((name, ctypes.c_ulonglong) for name in ("soft", "hard", "used")),
    )


@dataclass(frozen=True)
class Reading:
    index: int
    uuid: str = ""
    model: str = ""
    total_mib: int = 0  # 0 if the card has no memory of its own.
    reserved_mib: int = 0
    mig: bool = False  # It is in MIG mode, so only its instances can be used.
    fault: str = ""
    minor: int | None = None  # The N of /dev/nvidiaN, which need not be the index.
    exclusive: bool = False  # Its compute mode admits one process at a time.
    deaf: str = ""  # Why its XID errors will go unseen.
    parent: str = ""  # For a MIG instance, the UUID of its card. Its minor number is that card's.
    mig_ids: MigIds | None = None


class Nvml:
    def __init__(self) -> None:
        self.started = False
        self._events: Any = None
        self._handles: dict[str, Any] = {}
        self._instances: dict[str, list[tuple[Reading, Any]]] = {}  # With handles, by parent.
        self._sampled_at: dict[str, int] = {}  # By card, in NVML's microseconds.
        self._watched: set[str] = set()
        self._deaf: dict[str, str] = {}
        # Cards whose registration broke the event set. Trying again would break it again.
        self._spoilers: set[str] = set()

    def read(self, library: Path | None = None) -> list[Reading]:
        """The cards, and then their MIG instances.

        `library` is NVML's file, for when the dynamic linker would not find it.
        """
        try:
            if not self.started:
                if library:
                    _preload(library)
                pynvml.nvmlInit()
                self.started = True
            count = pynvml.nvmlDeviceGetCount()
        except NVMLError as error:
            fix = _START_FAILURES.get(error.value, "See whether nvidia-smi works on the node.")
            raise NoNvml(f"NVML cannot be used ({error}). {fix}") from None
        cards = [self._read(index) for index in range(count)]
        return cards + [each for card in cards for each, _ in self._instances.get(card.uuid, ())]

    def links(self, uuids: Sequence[str]) -> Links:
        return read_links([self._handles.get(uuid) for uuid in uuids])

    def xids(self) -> Iterator[tuple[str | None, int]]:
        """The errors since the last call. One that names no card counts for all.

        One within a GPU instance is given for the MIG instances there, and not for their card.
        """
        for _ in range(1000 if self._events else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except NVMLError:  # Nothing more. A lost card shows in `read`.
                return
            uuid = None
            with suppress(NVMLError):
                uuid = pynvml.nvmlDeviceGetUUID(event.device)
            within: list[str | None] = [
                each.uuid
                for each, _ in self._instances.get(uuid or "", ())
                if each.mig_ids and each.mig_ids.gpu_instance == event.gpuInstanceId
            ]
            yield from ((named, event.eventData) for named in within or [uuid])

    def processes(self) -> dict[tuple[str, int], int]:
        """Bytes in use, by card and process id."""
        handles = dict(self._handles)
        for parent, instances in list(self._instances.items()):
            handles.pop(parent, None)  # It would list its instances' processes a second time.
            handles |= {each.uuid: handle for each, handle in instances if each.uuid}
        # One that both computes and draws is in both lists, with its whole use in each.
        return {
            (uuid, process.pid): process.usedGpuMemory
            for uuid, handle in handles.items()
            for kind in ("Compute", "Graphics")
            for process in _processes(handle, kind)
            if process.usedGpuMemory
        }

    def work(self) -> dict[str, dict[int, int]]:
        """By card, the percent of the time since the last call for each pid that worked.

        A card is left out if NVML cannot tell who worked on it, as on any in MIG mode.
        """
        found = {}
        for uuid, handle in list(self._handles.items()):
            with suppress(NVMLError):
                busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
                samples = _samples(handle, self._sampled_at.get(uuid, 0))
                if samples:
                    self._sampled_at[uuid] = max(each.timeStamp for each in samples)
                if (percents := _by_process(samples)) or not busy:
                    found[uuid] = percents
        return found

    def limit_mib(self, uuid: str, cgroup: Path) -> int | None:
        """The driver's own limit for a cgroup: 0 if none is set, and None if it can set none."""
        if uuid not in self._handles:  # A MIG instance can have none.
            return None
        call = getattr(ctypes.CDLL("libnvidia-ml.so.1"), "nvmlDeviceGetMemoryLimits_v1", None)
        limits = _MemoryLimits(bytes(cgroup))
        match call and call(self._handles[uuid], ctypes.byref(limits)):
            case pynvml.NVML_SUCCESS:
                return int(limits.hard // MIB)
            case pynvml.NVML_ERROR_NOT_FOUND:
                return 0
        return None

    def _read(self, index: int) -> Reading:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            self._watch(uuid, handle)
            self._handles[uuid] = handle
            mig_now, _ = _optional(lambda: pynvml.nvmlDeviceGetMigMode(handle), (0, 0))
            model = pynvml.nvmlDeviceGetName(handle)
            minor = _optional(lambda: pynvml.nvmlDeviceGetMinorNumber(handle), None)
            mode = _optional(lambda: pynvml.nvmlDeviceGetComputeMode(handle), None)
            reading = Reading(
                index,
                uuid,
                model,
                *((0, 0) if mig_now else _memory(handle)),  # That call would need a privilege.
                mig=bool(mig_now),
                fault=_awaits_reset(handle) or _awaits_recovery(handle) or _prohibited(mode, uuid),
                minor=minor,
                exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
                deaf=self._deaf.get(uuid, ""),
            )
            if mig_now:
                self._instances[uuid] = list(_instances(reading, handle))
            else:
                self._instances.pop(uuid, None)
            return reading
        except (NVMLError, UnicodeDecodeError) as error:
            return Reading(index, fault=f"NVML cannot read it ({error})")

    def _watch(self, uuid: str, handle: Any) -> None:
        """A card that cannot report XIDs is still usable. Each scan tries again."""
        if uuid in self._watched or uuid in self._spoilers:
            return
        try:
            self._events = self._events or pynvml.nvmlEventSetCreate()
            kind = pynvml.nvmlEventTypeXidCriticalError
            pynvml.nvmlDeviceRegisterEvents(handle, kind, self._events)
        except NVMLError as error:
            self._deaf[uuid] = str(error)
            if error.value == pynvml.NVML_ERROR_UNKNOWN and self._events:
                self._spoilers.add(uuid)
                self._replace_events()
        else:
            self._watched.add(uuid)
            self._deaf.pop(uuid, None)

    def _replace_events(self) -> None:
        """After an unknown error NVML leaves the whole set undefined, and wants it freed."""
        events, self._events = self._events, None
        with suppress(NVMLError):
            pynvml.nvmlEventSetFree(events)
        watched, self._watched = self._watched, set()
        for uuid in watched:
            self._watch(uuid, self._handles[uuid])


def _preload(library: Path) -> None:
    """pynvml opens NVML by its soname, which matches a library that is already loaded."""
    try:
        ctypes.CDLL(str(library.absolute()))
    except OSError as error:
        if not os.access(library, os.F_OK):
            raise NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND) from None
        fix = "See whether that file is the driver's library for this machine."
        raise NoNvml(f"NVML cannot be used ({error}). {fix}") from None


def _instances(card: Reading, parent: Any) -> Iterator[tuple[Reading, Any]]:
    """They share their card's faults and compute mode. Places between them may be empty."""
    places = _optional(lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(parent), 0)
    for place in range(min(places, mig.MOST_ON_A_CARD)):
        unread, handle = Reading(mig.index_of(card.index, place), parent=card.uuid), None
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, place)
            name = pynvml.nvmlDeviceGetName(handle)  # Like "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
            if not (profile := mig.PROFILE.search(name)):
                yield replace(unread, fault=f"its name, {name!r}, shows no MIG profile"), handle
                continue
            reading = replace(
                unread,
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                model=profile[0],
                total_mib=pynvml.nvmlDeviceGetMemoryInfo(handle).total // MIB,
                fault=card.fault,
                minor=card.minor,
                exclusive=card.exclusive,
                mig_ids=MigIds(
                    pynvml.nvmlDeviceGetGpuInstanceId(handle),
                    pynvml.nvmlDeviceGetComputeInstanceId(handle),
                ),
            )
            yield reading, handle
        except NVMLError as error:
            if handle is not None or error.value not in _NO_INSTANCE:
                yield replace(unread, fault=f"NVML cannot read it ({error})"), handle


def _memory(handle: Any) -> tuple[int, int]:
    if info := _optional(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2), None
    ):
        return info.total // MIB, -(-info.reserved // MIB)
    # Drivers before 510 do not tell their reserve. --memory-margin can stand in for it.
    info = _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle), None)
    return info.total // MIB if info else 0, 0


def _processes(handle: Any, kind: str) -> list[Any]:
    for version in (3, 2):  # Whichever the driver has.
        with suppress(NVMLError):
            return list(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{version}")(handle))
    return []


def _samples(handle: Any, since: int) -> list[Any]:
    try:
        return list(pynvml.nvmlDeviceGetProcessUtilization(handle, since))
    except NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_FOUND:
            return []
        raise


def _by_process(samples: list[Any]) -> dict[int, int]:
    """Encoding and decoding video are work too. The mean is rounded up, so that none is lost."""
    percents: dict[int, list[int]] = {}
    for each in samples:
        percents.setdefault(each.pid, []).append(
            max(each.smUtil, each.memUtil, each.encUtil, each.decUtil)
        )
    return {pid: -(-sum(own) // len(own)) for pid, own in percents.items() if any(own)}


def _awaits_reset(handle: Any) -> str:
    """Bad memory that the card has found, but goes on using until it is reset."""
    with suppress(NVMLError):
        _, _, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
        return "it has bad memory, and needs a reset" if pending or failed else ""
    with suppress(NVMLError):
        if pynvml.nvmlDeviceGetRetiredPagesPendingStatus(handle):
            return "it has bad memory, and needs a reset"
    return ""


def _awaits_recovery(handle: Any) -> str:
    """What the driver wants done after a fault. Older drivers do not say."""
    with suppress(NVMLError):
        (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION])
        if field.nvmlReturn == pynvml.NVML_SUCCESS and (action := field.value.uiVal):
            return f"the driver asks for {_RECOVERIES.get(action, f'recovery action {action}')}"
    return ""


def _prohibited(mode: int | None, uuid: str) -> str:
    if mode != pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return ""
    return f"its compute mode is PROHIBITED (nvidia-smi -i {uuid} -c DEFAULT)"


def _optional(call: Callable[[], _T], otherwise: _T) -> _T:
    try:
        return call()
    except NVMLError as error:
        if error.value in _UNSUPPORTED:
            return otherwise
        raise
