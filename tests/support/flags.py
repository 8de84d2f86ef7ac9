"""Prints docs/flags.md. `make docs` runs it, and a test checks that the page is current."""

import click

from gpuslice.cli import main

HEAD = """# Flags

`make docs` writes this page from the commands themselves. Every flag has an environment twin:
`--redis-url` is also `GPUSLICE_REDIS_URL`.
"""


def page():
    parts = [HEAD]
    for name, command in main.commands.items():
        context = click.Context(command)
        rows = ["| flag | meaning |", "|---|---|"]
        for flag in command.params:
            usage, meaning = (text.replace("|", r"\|") for text in flag.get_help_record(context))
            rows.append(f"| `{usage}` | {' '.join(meaning.split())} |")
        about = " ".join(command.help.split())
        parts.append(f"## gpuslice {name}\n\n{about}\n\n" + "\n".join(rows) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
