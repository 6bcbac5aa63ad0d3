"""The paper's tables, made from a run's records alone."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from harness.records import Records
from harness.tables.defense import defense_tables
from harness.tables.rendering import FORMATS, render
from harness.tables.study import studies
from harness.tables.table import Table
from harness.tables.timing import timing_tables
from harness.tables.transfer import matrix_tables, transfer_tables
from harness.tables.white_box import white_box_tables

__all__ = ["FORMATS", "Table", "render", "tables"]


def tables(source: Records | Path | str, vs_paper: bool = False, matrices: bool = False) -> list[Table]:
    """Every table that the records can fill.

    `vs_paper` sets the published figures beside ours. `matrices` adds each attack's full transfer matrix.
    """
    records = source if isinstance(source, Records) else Records.read(source)
    named: dict[str, Table] = {}
    for study in studies(records):
        for draft in [
            *white_box_tables(study),
            *transfer_tables(study),
            *(matrix_tables(study) if matrices else []),
            *defense_tables(study),
            *timing_tables(study, vs_paper),
        ]:
            if draft.entries:
                table = draft.finish(vs_paper)
                names = (table.name + f"-{number}" * (number > 1) for number in count(1))
                name = next(name for name in names if name not in named)
                named[name] = replace(table, name=name)
    return list(named.values())
