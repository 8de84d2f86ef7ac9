"""Which name in a user's list of prices stands for a card's model."""

import re
from collections.abc import Iterable


def priced_as(model: str, names: Iterable[str]) -> str:
    """The longest case-folded name that is whole words of the model, or "" if there is none.

    So T4 prices a Tesla-T4, and A10 no A100. Case and punctuation do not count: NVML writes
    `NVIDIA H100 NVL` where a node's label has `NVIDIA-H100-NVL`.
    """
    within = f" {_words(model)} "
    matching = (name for name in names if (own := _words(name)) and f" {own} " in within)
    # Of two spellings, the model's own wins.
    return max(matching, key=lambda name: (len(name), name in model.casefold()), default="")


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
