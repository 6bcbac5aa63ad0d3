"""Options that several sub-commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Plugins = Annotated[
    list[Path] | None, Option(metavar="FILE.py", help="Run this file and use its plugins. May be repeated.")
]
