"""Annotations that would be ignored, though whoever wrote them meant something."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

from gpuslice_core.errors import InputError
from gpuslice_core.model import names
from gpuslice_core.model.duration import read_seconds
from gpuslice_core.model.objects import Metadata
from gpuslice_core.model.report import Limits
from gpuslice_core.model.text import quoted

_WORDS = {names.MOVABLE: ("true", "false"), names.HARD_LIMITS: tuple(Limits)}


def typos(annotations: Mapping[str, str], known: Collection[str]) -> Iterator[str]:
    """`known` are the keys that mean something on this kind of object."""
    short = {key.removeprefix(names.PREFIX): key for key in known}
    for key, text in annotations.items():
        if key in known:
            yield from _in_value(key, text)
        elif key.startswith(names.PREFIX):
            for meant in get_close_matches(key.removeprefix(names.PREFIX), short, 1, 0.75):
                yield f"The annotation {key} means nothing. Did you mean {short[meant]}?"


def typos_on_namespace(metadata: Metadata) -> Iterator[str]:
    """A team is a label and its budget is in annotations, which are easily mixed up."""
    yield from typos(metadata.annotations, names.ON_NAMESPACES)
    if names.TEAM in metadata.annotations and names.TEAM not in metadata.labels:
        yield f"The annotation {names.TEAM} means nothing. Make it a label."
    for key in names.ON_NAMESPACES:
        if key in metadata.labels and key not in metadata.annotations:
            yield f"The label {key} means nothing. Make it an annotation."


def _in_value(key: str, text: str) -> Iterator[str]:
    if key in _WORDS and text.strip().lower() not in _WORDS[key]:
        yield f"The annotation {key} is {quoted(text)}. Write {' or '.join(_WORDS[key])}."
    if key == names.IDLE_AFTER and text:
        try:
            read_seconds(text)
        except InputError as error:
            yield f"The annotation {key} is ignored. {error}"
