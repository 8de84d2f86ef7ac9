"""The results, as a table for the terminal and as a file that names no host, user or path."""

import json
import platform
import textwrap
from collections import Counter
from dataclasses import asdict

from hardware.outcome import Result

HEADING = f"{'CHECK':<11}{'CARD':<6}{'RESULT':<9}DETAILS"


def row(result: Result) -> str:
    card = "all" if result.card is None else result.card
    start = f"{result.check:<11}{card:<6}{result.status:<9}"
    figures = " ".join(
        f"{name}={json.dumps(value, separators=(',', ':'))}"
        for name, value in result.figures.items()
    )
    lines = [
        line
        for text in (result.reason, figures)
        for line in textwrap.wrap(text, 74, break_long_words=False, break_on_hyphens=False)
    ]
    return start + ("\n" + " " * len(start)).join(lines)


def summary(results: list[Result]) -> str:
    counts = Counter(result.status for result in results)
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['not run']} not run."


def document(results: list[Result], driver: str, pid_namespace: bool) -> str:
    report = {
        "driver": driver,
        "processor": platform.machine(),
        "python": platform.python_version(),
        "pid_namespace": pid_namespace,
        "results": [asdict(result) for result in results],
    }
    return json.dumps(report, indent=2) + "\n"
