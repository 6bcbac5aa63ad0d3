"""A finished table: numbers, marks and notes, in no particular format."""

import math
from dataclasses import dataclass

from pandas import DataFrame

SMALLER, PARTIAL, OTHER_VICTIMS, SILENT = "†", "‡", "§", "¶"


@dataclass(frozen=True)
class Cell:
    value: float
    sd: float = math.nan
    ci95: float = math.nan
    best: bool = False
    marks: str = ""
    published: float = math.nan
    published_marks: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """`cells` holds a Cell by row and column, and `footnotes` the number of a row's footnote."""

    name: str
    title: str
    notes: list[str]
    corner: str
    cells: dict[str, dict[str, Cell]]
    footnotes: dict[str, int]
    significant: bool = False  # Times span many magnitudes, so they get significant digits.

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.cells.values())))

    @property
    def frame(self) -> DataFrame:
        """The values, with NaN for n/a."""
        return self.frame_of("value")

    def frame_of(self, part: str) -> DataFrame:
        """One field of every Cell, such as "ci95" or "published"."""
        rows = [[getattr(cell, part) for cell in row.values()] for row in self.cells.values()]
        return DataFrame(rows, index=list(self.cells), columns=self.columns).rename_axis(self.corner)
