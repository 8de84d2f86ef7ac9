"""Kubernetes quantities, such as `500m`, `4Gi` and `1e3`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from gpuslice_core.errors import InputError
from gpuslice_core.model.text import quoted

MIB = 2**20
LARGEST = 2**62  # Amounts saturate here, so that each fits a 64-bit integer.

_FORM = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE])?)")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@lru_cache(maxsize=4096)
def milli(quantity: str) -> int:
    """The quantity in thousandths, rounded up as the API server rounds it."""
    match = _FORM.fullmatch(quantity)
    if not match:
        raise InputError(f"{quoted(quantity)} is not a quantity, such as 500m or 4Gi")
    if len(quantity) > 100:  # Valid to Kubernetes, and beyond any machine.
        return LARGEST * 1000
    number, exponent, suffix = match.groups()
    power = max(-200, min(200, int(exponent))) if exponent else _DECIMAL.get(suffix, 0)
    value = Fraction(number) * _BINARY.get(suffix, 1) * Fraction(10) ** power
    return min(math.ceil(value * 1000), LARGEST * 1000)


def units(quantity: str) -> int:
    return -(-milli(quantity) // 1000)


def mebibytes(quantity: str) -> int:
    return -(-units(quantity) // MIB)


def format_mib(amount: int) -> str:
    return f"{amount // 1024}Gi" if amount % 1024 == 0 else f"{amount}Mi"
