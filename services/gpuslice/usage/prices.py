"""Prices of a booked GPU-hour, by model."""

import re

from gpuslice_core.errors import InputError
from gpuslice_core.model.budget import REST
from gpuslice_core.model.prices import priced_as
from gpuslice_core.model.text import comma_list, quoted

Prices = dict[str, float]  # By case-folded model, or REST.


def read_prices(text: str) -> Prices:
    """Like `H100=2.50,A10=0.60,1`, where the last is for the other models."""
    prices: Prices = {}
    for item in comma_list(text):
        model, equals, amount = (part.strip() for part in item.casefold().rpartition("="))
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", amount) or (equals and not model):
            raise InputError(
                f"--price: {quoted(item)} is not like H100=2.50, or 2.50 for the rest."
            )
        if model in prices:
            raise InputError(
                f"--price: there are two for {quoted(model) if model else 'the rest'}."
            )
        prices[model] = float(amount)
    return prices


def price_of(model: str, prices: Prices) -> float | None:
    return prices.get(priced_as(model, prices) or REST)
