"""The documents of a YAML or JSON file, within limits that bound time and memory.

PyYAML's own loader holds a graph of some 50 times the file's size, and follows aliases without a
bound. So its parser's events are put together here, where they can be counted.
"""

import io
import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from gpuslice.local.files import read_bytes
from gpuslice_core.errors import InputError
from gpuslice_core.model.quantity import MIB
from gpuslice_core.model.text import quoted

MAX_MIB = 256
MAX_VALUES = 8_000_000  # Keys count too. A saved pod has about 500.
MAX_DEPTH = 100
MAX_DIGITS = 100

_TOO_DEEP = f"It is nested over {MAX_DEPTH} levels deep, which is the limit."
_TOO_LONG = f"A number has over {MAX_DIGITS} digits, which is the limit."
_NO_BREAK = "has a no-break space, as text from a web page does. Type a plain space."
_SLIPS = {
    rb"^```": "is the fence of a Markdown block. Remove it, and the closing one.",
    rb"^ *\t\s*[-\w]": "is indented with a tab. Use spaces.",
    "\N{NO-BREAK SPACE}".encode(): _NO_BREAK,
}
_QUANTITIES = frozenset(("allocatable", "capacity", "limits", "overhead", "requests"))
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}  # Times stay text, as in JSON.


@dataclass
class Tally:
    """What has been read, with aliases written out. Files that share one share the limits."""

    size: int = 0
    values: int = 0

    def add(self, size: int, values: int) -> None:
        self.size += size
        self.values += values
        if self.size > MAX_MIB * MIB or self.values > MAX_VALUES:
            raise InputError(
                f"The input passes the limit of {MAX_MIB} MiB and {MAX_VALUES} keys and values, "
                "counting all its files, and each alias as what it stands for."
            )


def read(path: Path, tally: Tally | None = None) -> list[Any]:
    """As the API server would have them: without nulls, and with quantities as text."""
    content, tally = read_bytes(path, MAX_MIB).removeprefix(BOM_UTF8), tally or Tally()
    try:
        documents = _parse(content, tally)
        _normalise(documents, 0)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit too.
            raise InputError(f"{path}: {_TOO_DEEP}") from None
        raise InputError(f"{path} is not valid YAML or JSON: {_fault(content, error)}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path} is not UTF-8 text, at byte {error.position}: {error.reason}. Save it as UTF-8."
        ) from None
    return documents


def _fault(content: bytes, error: yaml.MarkedYAMLError) -> str:
    """libyaml may notice a slip only on the next line, and does not show the character."""
    at = error.problem_mark.line if error.problem_mark else 0
    near = enumerate(islice(io.BytesIO(content), max(at - 1, 0), at + 1), start=max(at, 1))
    for number, line in near:
        for pattern, slip in _SLIPS.items():
            if re.search(pattern, line):
                return f"line {number} {slip}"
    marks = (error.context, error.context_mark), (error.problem, error.problem_mark)
    return ", ".join(f"{what} at line {mark.line + 1}" for what, mark in marks if what and mark)


def _parse(content: bytes, tally: Tally) -> list[Any]:
    # In JSON one of these marks precedes each key and value, so a count costs no memory.
    marks = sum(map(content.count, (b",", b":", b"[", b"{", b"- ")))
    Tally(tally.size, tally.values).add(len(content), marks)
    try:
        document = msgspec.json.decode(content)  # YAML is slow on JSON, and lacks some escapes.
    except (ValueError, msgspec.DecodeError, RecursionError):
        tally.add(len(content), 0)
        return _Yaml(content, tally).documents()
    tally.add(len(content), marks)
    return [document]


def _normalise(parent: dict[str, Any] | list[Any], depth: int, of_quantities: bool = False) -> None:
    """In place, since a copy would double the memory. Also checks JSON's depth and digits."""
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(parent, dict):
        for key in [k for k, value in parent.items() if value is None or k == "managedFields"]:
            del parent[key]
    key_or_index: Any
    for key_or_index, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        if isinstance(value, dict | list):
            _normalise(value, depth + 1, key_or_index in _QUANTITIES)
        elif isinstance(value, int | float):
            if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
                raise InputError(_TOO_LONG)
            if of_quantities:
                parent[key_or_index] = str(value)


class _Anchor(NamedTuple):
    value: Any
    size: int
    values: int


class _Yaml:
    def __init__(self, content: bytes, tally: Tally) -> None:
        self._parser: Any = yaml.CSafeLoader(content)
        self._tally, self._anchors = tally, dict[str, _Anchor]()
        self._text = 0  # The length of all scalars so far, with aliases written out.
        self._event: Any = None

    def documents(self) -> list[Any]:
        found = []
        try:
            while self._advance():
                if isinstance(self._event, yaml.NodeEvent):
                    found.append(self._value(1))
        except InputError as error:
            raise InputError(f"line {self._event.start_mark.line + 1}: {error}") from None
        return found

    def _advance(self) -> bool:
        """False at the end of a collection, or of the file."""
        self._event = event = self._parser.get_event()
        return not isinstance(event, (yaml.CollectionEndEvent, yaml.StreamEndEvent))

    def _value(self, depth: int, is_key: bool = False) -> Any:
        event, text_before, values_before = self._event, self._text, self._tally.values
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        self._tally.add(0, 1)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._text += len(event.value)
            value = event.value if is_key else self._scalar(event)
        elif depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth)
        else:
            value = []
            while self._advance():
                value.append(self._value(depth + 1))
        if event.anchor:
            weight = self._text - text_before, self._tally.values - values_before
            self._anchors[event.anchor] = _Anchor(value, *weight)
        return value

    def _alias(self, name: str) -> Any:
        if not (anchor := self._anchors.get(name)):
            raise InputError(
                f"The alias {quoted(name)} must come after the end of its anchor. One that refers "
                f"to itself would be nested past the limit of {MAX_DEPTH} levels."
            )
        self._text += anchor.size
        self._tally.add(anchor.size, anchor.values)
        return anchor.value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own, merged = dict[str, Any](), dict[str, Any]()
        while self._advance():
            if not isinstance(key := self._value(depth + 1, is_key=True), str):
                raise InputError("A key is not text. Is this a template that is yet to be filled?")
            if "\N{NO-BREAK SPACE}" in key:  # As indentation, it would make another key of it.
                raise InputError(f"The key {quoted(key)} {_NO_BREAK}")
            if key in own:
                raise InputError(f"The key {quoted(key)} comes twice. Is a line of --- missing?")
            self._advance()
            value = self._value(depth + 1)
            if key != "<<":
                own[key] = value
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError("<< takes a mapping, or a list of them.")
                merged |= source
        return merged | own if merged else own

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        tag = event.tag or self._parser.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag not in _TYPED:
            return event.value
        if len(event.value) > MAX_DIGITS:
            raise InputError(_TOO_LONG)
        try:
            return self._parser.yaml_constructors[tag](
                self._parser, yaml.ScalarNode(tag, event.value)
            )
        except (LookupError, ValueError):
            kind = tag.removeprefix(_TAG)
            raise InputError(f"{quoted(event.value)} is not a valid {kind}.") from None
