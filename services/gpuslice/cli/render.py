"""Lines, tables and figures for a terminal. What users wrote stays plain text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rich.console import Console
from rich.text import Text

from gpuslice.cli.running import print_data
from gpuslice_core.model.quantity import format_mib
from gpuslice_core.model.text import plain

# Pieces of text, each with its style. A large pool has tens of thousands of lines, and rich would
# take seconds to print them as `Text`.
Line = tuple[tuple[str, str], ...]
Printable = Text | Line


def show(output: str, data: object, lines: Iterable[Printable]) -> None:
    """A command's result, in the format of --output. `lines` are read only for text."""
    if output in ("json", "yaml"):
        print_data(data, output)
    else:
        write(Console(), lines)


def write(console: Console, lines: Iterable[Printable]) -> None:
    @cache
    def template(style: str) -> str:
        with console.capture() as captured:
            console.print(Text("{}", style), end="", soft_wrap=True)
        return captured.get()

    out, is_terminal = console.file, console.is_terminal
    for line in lines:
        if isinstance(line, Text) and is_terminal:
            console.print(line, soft_wrap=True)
        elif isinstance(line, Text):
            out.write(line.plain + "\n")
        elif is_terminal:
            out.write(
                "".join([template(style).format(text) for text, style in line if text]) + "\n"
            )
        else:
            out.write("".join([text for text, _ in line]) + "\n")
    out.flush()


def as_text(line: Printable) -> Text:
    return line if isinstance(line, Text) else Text.assemble(*line)


def heading(title: str) -> Iterator[Text]:
    yield Text()
    yield Text(title, "bold")


def table(head: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> list[Text]:
    lines = aligned([head, *rows])
    return [Text(indent + line, "" if i else "dim") for i, line in enumerate(lines)]


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def gib(mib: int) -> str:
    return f"{mib / 1024:.1f}".removesuffix(".0")


def size(mib: int) -> str:
    """To a tenth of a Gi."""
    return f"{gib(mib)}Gi" if mib >= 1024 else format_mib(mib)


def share(memory_mib: int, compute: int) -> str:
    return format_mib(memory_mib) + (f", {compute}%" if compute else "")
