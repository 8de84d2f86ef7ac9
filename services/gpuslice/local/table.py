"""Reading a CSV file as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuslice_core.errors import InputError
from gpuslice_core.model.text import quoted


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]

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


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The rows below the first line that names all `columns`. Blank ones are passed over."""
    lines = read_text(path).split("\n")
    try:
        start, delimiter, header = _find_header(path, lines, columns)
        reader = csv.reader(
            (f"{line}\n" for line in lines[start:]), delimiter=delimiter, strict=True
        )
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            place = f"{path}, line {start + reader.line_num}"
            if any(cells[len(header) :]):
                raise InputError(f"{place}: the row has more cells than the header.")
            if any(cells) and _names(cells) != header:
                yield Row(place, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20], start=1):
        for delimiter in ",;\t":
            header = _names(next(csv.reader([line], delimiter=delimiter), []))
            if set(columns) <= set(header):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are named {twice[0]}.")
                return number, delimiter, header
    raise InputError(f"{path} has no header line with the columns {', '.join(columns)}.")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for cell in cells]
