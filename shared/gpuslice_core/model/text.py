"""Small helpers for text that users wrote or will read."""

import re

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
NAME_RULE = "A name has up to 253 lower-case letters, digits, '-' and '.'."


def is_name(text: str) -> bool:
    return len(text) <= 253 and _NAME.fullmatch(text) is not None


def quoted(text: str, limit: int = 60) -> str:
    """Quote a user's text for a message: short, and with no control characters."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def plain(text: str) -> str:
    """For a terminal: control characters are shown, not obeyed."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def comma_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
