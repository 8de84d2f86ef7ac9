"""What runs inside the test pod."""

import ctypes
from contextlib import suppress

import pynvml

from gpuslice.selftest.verdict import Sight

# Where the handover `devices` puts it. CUDA images have this folder on their library path.
_MOUNTED = "/usr/local/nvidia/lib64/libnvidia-ml.so.1"


def look() -> Sight:
    with suppress(OSError):
        ctypes.CDLL(_MOUNTED)
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return Sight(tuple(map(pynvml.nvmlDeviceGetUUID, handles)))
    except pynvml.NVMLError as error:
        return Sight(error=str(error))
