"""A user's list of prices, and which of its names stands for a card's model."""

import re
from collections.abc import Iterable
from fractions import Fraction

from gpuslice_core.errors import InputError
from gpuslice_core.model.budget import REST
from gpuslice_core.model.text import comma_list, quoted

Prices = dict[str, Fraction]  # By name as the user wrote it, or REST.
_AMOUNT = re.compile(r"[0-9]{1,12}|[0-9]{0,12}\.[0-9]{1,9}")


def read_prices(text: str) -> Prices:
    """Like `H100=2.50,A10=0.60,1`, where the last is for the other models."""
    prices: Prices = {}
    for item in comma_list(text):
        name, equals, amount = (part.strip() for part in item.rpartition("="))
        if not _AMOUNT.fullmatch(amount) or (equals and not name):
            raise InputError(f"{quoted(item)} is not a name and a plain amount, like H100=2.50.")
        if name.casefold() in map(str.casefold, prices):
            raise InputError(f"There are two for {quoted(name) if name else 'the rest'}.")
        prices[name] = Fraction(amount)
    return prices


def price_of(model: str, prices: Prices) -> Fraction | None:
    return prices.get(priced_as(model, prices) or REST)


def priced_as(model: str, names: Iterable[str]) -> str:
    """The longest name that is whole words of the model, or "" if there is none.

    So T4 prices a Tesla-T4, and A10 no A100. Case and punctuation do not count: NVML writes
    `NVIDIA H100 NVL` where a node's label has `NVIDIA-H100-NVL`.
    """
    within, spelt = f" {_words(model)} ", model.casefold()
    matching = (name for name in names if (own := _words(name)) and f" {own} " in within)
    # Of two spellings, the model's own wins.
    return max(matching, key=lambda name: (len(name), name.casefold() in spelt), default="")


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
