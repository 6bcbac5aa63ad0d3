"""ghattack tables"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.output import Format, emit


def tables(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder.")],
    format: Annotated[Format, Option()] = Format.md,
    vs_paper: Annotated[bool, Option("--vs-paper", help="Show the published figures beside ours.")] = False,
    matrices: Annotated[bool, Option("--matrices", help="Add each attack's surrogate × victim matrix.")] = False,
    everything: Annotated[
        bool, Option("--all", help="Every threat model and budget, and the breakdowns by degree and relation.")
    ] = False,
) -> None:
    """Print a run's tables from its records."""
    import harness.tables

    emit(harness.tables.render(harness.tables.tables(folder, vs_paper, matrices, everything), format.value))
