"""ghattack report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.output import emit


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the report goes. Default: the run's folder.")] = None,
) -> None:
    """Write a run's tables and figures as one offline HTML page, and the figures as PDF."""
    import harness.report

    emit(str(harness.report.write(folder, out)))
