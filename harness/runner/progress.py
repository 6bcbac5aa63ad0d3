"""Progress bars on a terminal, and a line per piece of work in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Report = Callable[[str], Callable[[float], None]]
"""Announces a piece of work, and returns what to tell the share of it that is done."""


@contextmanager
def progress(cells: int) -> Iterator[tuple[Report, Callable[[], None]]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        overall, current = bars.add_task(f"{cells} cells", total=cells), bars.add_task("", total=1)

        def report(title: str) -> Callable[[float], None]:
            bars.reset(current, description=title)
            if not console.is_terminal:
                console.print(f"[{bars.tasks[overall].completed:.0f}/{cells}] {title}", markup=False, highlight=False)
            return lambda done: bars.update(current, completed=done)

        yield report, lambda: bars.advance(overall)
