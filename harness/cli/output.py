"""Printing."""

import sys
from enum import StrEnum


class Format(StrEnum):
    md = "md"
    latex = "latex"
    csv = "csv"


def emit(text: str) -> None:
    """As UTF-8 whatever the locale, since tables have ± and footnote marks."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.rstrip("\n").encode() + b"\n")
    sys.stdout.buffer.flush()


def say(text: str) -> None:
    print(text, file=sys.stderr)
