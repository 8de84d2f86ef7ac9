"""NVML through ctypes, as nvml.h declares it. It shares no code with the agent, which it checks."""

import ctypes
from collections.abc import Callable
from ctypes import Structure, byref, c_char, c_char_p, c_longlong, c_uint, c_ulonglong, c_void_p
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from hardware import MIB
from hardware.outcome import Failed, NotRun

_T = TypeVar("_T")

_INVALID_ARGUMENT, _NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _NO_FUNCTION = 2, 3, 4, 6, 13
_NOT_AVAILABLE = 2**64 - 1
_XID_EVENTS = 8
_RECOVERY_ACTION = 230
_P2P_NVLINK = 2
_FAR_END_SWITCH = 2
_MAX_LINKS = 36
_ROOM = 4096  # Entries in a list of processes: enough to need no sizing call.
_COMPUTE_MODES = {0: "DEFAULT", 1: "EXCLUSIVE_THREAD", 2: "PROHIBITED", 3: "EXCLUSIVE_PROCESS"}


class MemoryV1(Structure):
    _fields_ = [(name, c_ulonglong) for name in ("total", "free", "used")]


class MemoryV2(Structure):
    _fields_ = [
        ("version", c_uint),
        *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")),
    ]


class PciInfo(Structure):
    _fields_ = [
        ("busIdLegacy", c_char * 16),
        *((name, c_uint) for name in ("domain", "bus", "device", "pciDeviceId", "pciSubSystemId")),
        ("busId", c_char * 32),
    ]


class ProcessInfo(Structure):
    _fields_ = [
        ("pid", c_uint),
        ("usedGpuMemory", c_ulonglong),
        ("gpuInstanceId", c_uint),
        ("computeInstanceId", c_uint),
    ]


class Utilization(Structure):
    _fields_ = [("gpu", c_uint), ("memory", c_uint)]


class ProcessSample(Structure):
    _fields_ = [
        ("pid", c_uint),
        ("timeStamp", c_ulonglong),
        *((name, c_uint) for name in ("smUtil", "memUtil", "encUtil", "decUtil")),
    ]


class _Value(ctypes.Union):
    _fields_ = [("uiVal", c_uint), ("ullVal", c_ulonglong)]


class FieldValue(Structure):
    _fields_ = [
        ("fieldId", c_uint),
        ("scopeId", c_uint),
        ("timestamp", c_longlong),
        ("latencyUsec", c_longlong),
        ("valueType", c_uint),
        ("nvmlReturn", c_uint),
        ("value", _Value),
    ]


class Memory(NamedTuple):
    """In MiB."""

    total: int
    reserved: int
    free: int


class Process(NamedTuple):
    pid: int
    mib: int | None


class Unsupported(NotRun):
    """The driver or the card lacks the call."""


class NvmlError(Failed):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def optional(read: Callable[[], _T]) -> _T | None:
    try:
        return read()
    except Unsupported:
        return None


class Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise NotRun("the NVIDIA driver's libnvidia-ml.so.1 cannot be loaded") from None
        self._library.nvmlErrorString.restype = c_char_p
        self.call("nvmlInit_v2")

    def call(self, name: str, *args: object) -> None:
        """ctypes passes a Python int as a C int, so wrap each argument that is wider."""
        if not hasattr(self._library, name):
            raise Unsupported(f"this driver has no {name}")
        self.check(name, getattr(self._library, name)(*args))

    def check(self, name: str, code: int) -> None:
        if code in (_NOT_SUPPORTED, _NO_FUNCTION):
            raise Unsupported(f"{name} is not supported here")
        if code:
            words = self._library.nvmlErrorString(code).decode()
            raise NvmlError(f"{name} returned {code} ({words})", code)

    def number(self, name: str, *args: object) -> int:
        self.call(name, *args, byref(value := c_uint()))
        return value.value

    def text(self, name: str, *args: object) -> str:
        self.call(name, *args, buffer := ctypes.create_string_buffer(96), len(buffer))
        return buffer.value.decode(errors="replace")

    def driver(self) -> str:
        return self.text("nvmlSystemGetDriverVersion")

    def cards(self) -> list["Card"]:
        return [Card(self, index) for index in range(self.number("nvmlDeviceGetCount_v2"))]


class Card:
    """A physical card, or a MIG instance, whose index is its place on its card."""

    def __init__(self, nvml: Nvml, index: int, handle: c_void_p | None = None) -> None:
        self._nvml, self.index = nvml, index
        if handle:
            self._handle = handle

    @cached_property
    def _handle(self) -> c_void_p:
        """Fetched on first use, so that a lost card fails its checks and not the whole run."""
        self._nvml.call("nvmlDeviceGetHandleByIndex_v2", self.index, byref(handle := c_void_p()))
        return handle

    def uuid(self) -> str:
        return self._nvml.text("nvmlDeviceGetUUID", self._handle)

    def model(self) -> str:
        return self._nvml.text("nvmlDeviceGetName", self._handle)

    def minor(self) -> int:
        return self._nvml.number("nvmlDeviceGetMinorNumber", self._handle)

    def address(self) -> str:
        return self._address("nvmlDeviceGetPciInfo_v3")

    def mig(self) -> bool:
        modes = optional(lambda: self._numbers("nvmlDeviceGetMigMode", 2))
        return bool(modes and modes[0])

    def instances(self) -> list["Card"]:
        places = optional(lambda: self._nvml.number("nvmlDeviceGetMaxMigDeviceCount", self._handle))
        found = (optional(partial(self._instance, place)) for place in range(places or 0))
        return [instance for instance in found if instance]

    def mig_ids(self) -> tuple[int, int]:
        """Of an instance: the ids of its GPU instance, and of its compute instance within that."""
        return (
            self._nvml.number("nvmlDeviceGetGpuInstanceId", self._handle),
            self._nvml.number("nvmlDeviceGetComputeInstanceId", self._handle),
        )

    def total_mib(self) -> int:
        self._nvml.call("nvmlDeviceGetMemoryInfo", self._handle, byref(memory := MemoryV1()))
        return int(memory.total // MIB)

    def compute_mode(self) -> str:
        mode = self._nvml.number("nvmlDeviceGetComputeMode", self._handle)
        return _COMPUTE_MODES.get(mode, str(mode))

    def memory(self) -> Memory:
        new = MemoryV2(version=ctypes.sizeof(MemoryV2) | 2 << 24)
        try:
            self._nvml.call("nvmlDeviceGetMemoryInfo_v2", self._handle, byref(new))
        except Unsupported:
            self._nvml.call("nvmlDeviceGetMemoryInfo", self._handle, byref(old := MemoryV1()))
            return Memory(old.total // MIB, 0, old.free // MIB)
        return Memory(new.total // MIB, -(-new.reserved // MIB), new.free // MIB)

    def register_for_xids(self) -> None:
        self._nvml.call("nvmlEventSetCreate", byref(events := c_void_p()))
        try:
            kinds = c_ulonglong(_XID_EVENTS)
            self._nvml.call("nvmlDeviceRegisterEvents", self._handle, kinds, events)
        finally:
            self._nvml.call("nvmlEventSetFree", events)

    def remapped_rows(self) -> dict[str, int]:
        names = ("correctable", "uncorrectable", "pending", "failed")
        return dict(zip(names, self._numbers("nvmlDeviceGetRemappedRows", 4), strict=True))

    def retired_pages_pending(self) -> int:
        return self._nvml.number("nvmlDeviceGetRetiredPagesPendingStatus", self._handle)

    def recovery_action(self) -> int:
        field = FieldValue(fieldId=_RECOVERY_ACTION)
        try:
            self._nvml.call("nvmlDeviceGetFieldValues", self._handle, 1, byref(field))
            self._nvml.check("the recovery action's field", field.nvmlReturn)
        except NvmlError as error:
            if error.code == _INVALID_ARGUMENT:
                raise Unsupported("this driver is older than the recovery action") from None
            raise
        return int(field.value.uiVal)

    def processes(self, kind: str = "Compute") -> list[Process]:
        count, entries = c_uint(_ROOM), (ProcessInfo * _ROOM)()
        name, args = f"nvmlDeviceGet{kind}RunningProcesses", (self._handle, byref(count), entries)
        try:
            self._nvml.call(f"{name}_v3", *args)
        except Unsupported:
            self._nvml.call(f"{name}_v2", *args)
        return [
            Process(e.pid, None if e.usedGpuMemory == _NOT_AVAILABLE else e.usedGpuMemory // MIB)
            for e in entries[: count.value]
        ]

    def utilisation(self) -> int:
        rates = Utilization()
        self._nvml.call("nvmlDeviceGetUtilizationRates", self._handle, byref(rates))
        return int(rates.gpu)

    def process_utilisation(self, since: float) -> list[tuple[int, int]]:
        """Pairs of pid and percentage, sampled after the Unix time `since`."""
        count, samples = c_uint(_ROOM), (ProcessSample * _ROOM)()
        args = self._handle, samples, byref(count), c_ulonglong(int(since * 1e6))
        try:
            self._nvml.call("nvmlDeviceGetProcessUtilization", *args)
        except NvmlError as error:
            if error.code == _NOT_FOUND:  # No process did any work.
                return []
            raise
        return [(sample.pid, sample.smUtil) for sample in samples[: count.value]]

    def nvlinks(self) -> list[str | None]:
        """The PCI address at the far end of each active link. A switch may show none."""
        return [self._far_end(link) for link in range(_MAX_LINKS) if self._is_active(link)]

    def switch_links(self) -> int:
        """How many active links end at an NVSwitch."""
        name = "nvmlDeviceGetNvLinkRemoteDeviceType"
        active = filter(self._is_active, range(_MAX_LINKS))
        return sum(self._nvml.number(name, self._handle, n) == _FAR_END_SWITCH for n in active)

    def reaches_by_nvlink(self, other: "Card") -> bool:
        handles = self._handle, other._handle
        return self._nvml.number("nvmlDeviceGetP2PStatus", *handles, _P2P_NVLINK) == 0

    def common_ancestor(self, other: "Card") -> int:
        return self._nvml.number("nvmlDeviceGetTopologyCommonAncestor", self._handle, other._handle)

    def _instance(self, place: int) -> "Card | None":
        name = "nvmlDeviceGetMigDeviceHandleByIndex"
        try:
            self._nvml.call(name, self._handle, place, byref(handle := c_void_p()))
        except NvmlError as error:
            if error.code in (_NOT_FOUND, _NO_PERMISSION):
                return None
            raise
        return Card(self._nvml, place, handle)

    def _is_active(self, link: int) -> bool:
        try:
            return bool(self._nvml.number("nvmlDeviceGetNvLinkState", self._handle, link))
        except Unsupported:
            return False
        except NvmlError as error:
            if error.code == _INVALID_ARGUMENT:  # The card has fewer links.
                return False
            raise

    def _far_end(self, link: int) -> str | None:
        return optional(lambda: self._address("nvmlDeviceGetNvLinkRemotePciInfo_v2", link))

    def _address(self, name: str, *args: object) -> str:
        """As Linux writes it."""
        self._nvml.call(name, self._handle, *args, byref(pci := PciInfo()))
        return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"

    def _numbers(self, name: str, count: int) -> list[int]:
        values = [c_uint() for _ in range(count)]
        self._nvml.call(name, self._handle, *map(byref, values))
        return [value.value for value in values]
