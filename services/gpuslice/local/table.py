"""Reading a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuslice.local.files import read_bytes
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import plain, quoted

MAX_MIB = 64
MAX_LINES = 500_000
MAX_LINE_LENGTH = 131_072  # The csv module has the same limit for a cell.
MAX_COLUMNS = 256


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    delimiter: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, most: int = 10**12) -> int:
        # `8.000` is eight thousand in some locales, so only one or two zero decimals pass.
        match = re.fullmatch(r"([0-9]{1,13})(?:[.,]00?)?", self.text(column))
        if not match or int(match[1]) > most:
            raise self.error(column, f"Give a whole number from 0 to {most}, in plain digits.")
        return int(match[1])

    def error(self, column: str, fix: str) -> InputError:
        return InputError(f"{self.place}: {column} is {quoted(self.text(column))}. {fix}")


def _lines(path: Path) -> list[str]:
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, MAX_MIB)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = text.removesuffix("\n").split("\n", MAX_LINES)
    if len(lines) > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES} lines, which is the limit.")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        raise InputError(f"{path} has a line of over {MAX_LINE_LENGTH} characters, the limit.")
    return lines


def rows(path: Path, *forms: Sequence[str]) -> Iterator[Row]:
    """The rows below the first line that names all columns of a form, less the blank ones."""
    lines = _lines(path)
    read = 0  # The last line of the last good row.
    try:
        start, delimiter, header = _find_header(path, lines, forms)
        reader = csv.reader(
            (f"{line}\n" for line in lines[start:]), delimiter=delimiter, strict=True
        )
        read = start
        for raw in reader:
            cells, read = [cell.strip() for cell in raw[: len(header)]], start + reader.line_num
            place = f"{path}, line {read}"
            if any(map(str.strip, raw[len(header) :])):
                raise InputError(f"{place}: the row has more cells than the header.")
            if any(cells) and _names(cells) != header:
                cells += [""] * (len(header) - len(cells))
                yield Row(place, dict(zip(header, cells, strict=False)), delimiter)
    except csv.Error as error:
        raise InputError(f"{path}, line {read + 1} is not valid CSV: {error}") from None


def _find_header(
    path: Path, lines: list[str], forms: Sequence[Sequence[str]]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20], start=1):
        for delimiter in ",;\t":
            header = _names(next(csv.reader([line], delimiter=delimiter), []))
            if any(set(columns) <= set(header) for columns in forms):
                if any(header[MAX_COLUMNS:]):
                    raise InputError(f"{path} has more than {MAX_COLUMNS} columns, the limit.")
                del header[MAX_COLUMNS:]  # A spreadsheet may save thousands of empty ones.
                if twice := [name for name in header if name and header.count(name) > 1]:
                    name = plain(twice[0])
                    raise InputError(f"{path}, line {number}: two columns are named {name}.")
                return number, delimiter, header
    wanted = "; or ".join(", ".join(columns) for columns in forms)
    raise InputError(f"{path} has no header line with the columns {wanted}.")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for cell in cells]
