"""What gc may do, and how fast."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuslice_core.errors import InputError
from gpuslice_core.model.text import comma_list, quoted

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_KEY = r"(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-\w.]*"
_VALUE = r"(?:[A-Za-z0-9][-\w.]*)?"
_TERM = rf" *(?:! *{_KEY}|{_KEY}(?: *(?:==?|!=|[<>]) *{_VALUE}| +(?:not)?in *\([-\w., ]*\))?) *"
_SELECTOR = re.compile(rf"{_TERM}(?:,{_TERM})*", re.ASCII)


@dataclass(frozen=True)
class Settings:
    node_grace: float
    reservation_timeout: float
    rate: float
    audit_interval: float
    dry_run: bool = False
    namespaces: tuple[str, ...] = ()  # Empty means all.
    selector: str = ""


def read_namespaces(values: Iterable[str]) -> tuple[str, ...]:
    """A typing error must not widen the scope to all, or silently narrow it to nothing."""
    namespaces = tuple(name for value in values for name in comma_list(value) or [value])
    for name in namespaces:
        if not _NAMESPACE.fullmatch(name):
            raise InputError(f"--namespace is {quoted(name)}, which cannot name a namespace.")
    return namespaces


def read_selector(text: str) -> str:
    if text and not _SELECTOR.fullmatch(text):
        raise InputError(
            f"--selector is {quoted(text)}. Give a comma list of terms like app=train, tier!=db, "
            "team, !canary or 'env in (dev,test)'."
        )
    return text
