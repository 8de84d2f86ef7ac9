"""All that knows NVML. Every call may block, so the agent makes them in a thread."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml
import structlog
from pynvml import NVMLError

from gpuslice_core.model.quantity import MIB

log = structlog.get_logger()
_T = TypeVar("_T")

_RUNTIME = "The agent's pod needs the NVIDIA runtime (runtimeClassName: nvidia, as in the overlays)"
_START_FAILURES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: f"{_RUNTIME}, and the node the driver and the container "
    "toolkit; then delete the pod. On a node without GPUs there is nothing to do.",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "Load the NVIDIA kernel module on the node.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was upgraded. Reboot the node.",
}
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class NoNvml(Exception):
    """The message names the cause and the likely fix."""


@dataclass(frozen=True)
class Reading:
    index: int
    uuid: str = ""
    model: str = ""
    total_mib: int = 0  # 0 if the card has no memory of its own.
    reserved_mib: int = 0
    mig: bool = False
    fault: str = ""


class Nvml:
    def __init__(self) -> None:
        self._started = False
        self._events: Any = None
        self._handles: dict[str, Any] = {}
        self._watched: dict[str, bool] = {}
        self._spoilers: set[str] = set()  # Another try would cost the others their events again.

    def read(self) -> list[Reading]:
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            count = pynvml.nvmlDeviceGetCount()
        except NVMLError as error:
            fix = _START_FAILURES.get(error.value, "See whether nvidia-smi works on the node.")
            raise NoNvml(f"NVML cannot be used ({error}). {fix}") from None
        return [self._read(index) for index in range(count)]

    def xids(self) -> Iterator[tuple[str | None, int]]:
        """The errors since the last call. One that names no card counts for all."""
        for _ in range(1000 if self._events else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except NVMLError:  # Nothing more. A lost card shows in `read`.
                return
            uuid = None
            with suppress(NVMLError):
                uuid = pynvml.nvmlDeviceGetUUID(event.device)
            yield uuid, event.eventData

    def processes(self) -> dict[tuple[str, int], int]:
        """Bytes in use, by card and process id."""
        # One that both computes and draws is in both lists, with its whole use in each.
        return {
            (uuid, process.pid): process.usedGpuMemory
            for uuid, handle in list(self._handles.items())
            for kind in ("Compute", "Graphics")
            for process in _processes(handle, kind)
            if process.usedGpuMemory
        }

    def _read(self, index: int) -> Reading:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            self._watch(uuid, handle)
            self._handles[uuid] = handle
            mig_now, _ = _optional(lambda: pynvml.nvmlDeviceGetMigMode(handle), (0, 0))
            model = pynvml.nvmlDeviceGetName(handle)
            if mig_now:
                return Reading(index, uuid, model, mig=True)
            return Reading(index, uuid, model, *_memory(handle), fault=_awaits_reset(handle))
        except (NVMLError, UnicodeDecodeError) as error:
            return Reading(index, fault=f"NVML cannot read it ({error})")

    def _watch(self, uuid: str, handle: Any) -> None:
        """A card that cannot report XIDs is still usable. Each scan tries again."""
        if self._watched.get(uuid) or uuid in self._spoilers:
            return
        try:
            self._events = self._events or pynvml.nvmlEventSetCreate()
            kind = pynvml.nvmlEventTypeXidCriticalError
            pynvml.nvmlDeviceRegisterEvents(handle, kind, self._events)
        except NVMLError as error:
            if uuid not in self._watched:
                log.warning("XID errors will go unseen", card=uuid, cause=str(error))
            self._watched[uuid] = False
            if error.value == pynvml.NVML_ERROR_UNKNOWN and self._events:
                self._spoilers.add(uuid)
                self._replace_events()
        else:
            self._watched[uuid] = True

    def _replace_events(self) -> None:
        """After an unknown error NVML leaves the whole set undefined, and wants it freed."""
        events, self._events = self._events, None
        with suppress(NVMLError):
            pynvml.nvmlEventSetFree(events)
        watched = [uuid for uuid, is_watched in self._watched.items() if is_watched]
        self._watched |= dict.fromkeys(watched, False)
        for uuid in watched:
            self._watch(uuid, self._handles[uuid])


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


def _awaits_reset(handle: Any) -> str:
    """Bad memory that the card has found, but goes on using until it is reset."""
    with suppress(NVMLError):
        _, _, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
        return "it has bad memory, and needs a reset" if pending or failed else ""
    with suppress(NVMLError):
        if pynvml.nvmlDeviceGetRetiredPagesPendingStatus(handle):
            return "it has bad memory, and needs a reset"
    return ""


def _optional(call: Callable[[], _T], otherwise: _T) -> _T:
    try:
        return call()
    except NVMLError as error:
        if error.value in _UNSUPPORTED:
            return otherwise
        raise
