"""Runs a grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd
import torch
from rich.console import Console

from harness import data
from harness.errors import InputError
from harness.graph import Dataset
from harness.plugin_files import Files, load_plugins
from harness.records import Records
from harness.runner import store
from harness.runner.cells import Cell, cells_of
from harness.runner.grid import Grid, default_preset, load_grid
from harness.runner.progress import Report, progress
from harness.runner.recording import Recorder
from harness.runner.workshop import Workshop

Names = str | Sequence[str] | None
Numbers = int | Sequence[int] | None
Opening = Callable[[Grid, Dataset, int, Report], Workshop]


def run(
    grid: str | Path | None = None,
    *,
    dataset: Names = None,
    victim: Names = None,
    attack: Names = None,
    defense: Names = None,
    setting: Names = None,
    budget: Numbers = None,
    seed: Numbers = None,
    targets: int | str | None = None,
    split: str | None = None,
    set: Mapping[str, Any] | None = None,
    plugin: Files = None,
    device: str = "auto",
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Score every cell of a preset or grid file, and return the rows of results.csv. The options are the command's.

    With `out`, the records are written there. A `dry_run` computes nothing, and says which cells are cached.
    """
    load_plugins(plugin)
    lists = {"datasets": dataset, "victims": victim, "attacks": attack, "defenses": defense, "settings": setting}
    lists_of_numbers = {"seeds": seed, "threat.budget": budget}
    changes: dict[str, Any] = {
        name: _as_list(value) for name, value in (lists | lists_of_numbers).items() if value is not None
    }
    changes |= {name: value for name, value in {"targets": targets, "split": split}.items() if value is not None}
    source = grid or default_preset(dataset)
    resolved = load_grid(source, {**(set or {}), **changes})
    cells, place = cells_of(resolved), pick_device(device)
    datasets = load_datasets(cells, place)
    if dry_run:
        return _plan(_workshops(resolved, cells, datasets, lambda title: lambda done: None))
    if out is not None:
        check_writable(Path(out).expanduser())
    records = score_cells(Path(source).name, resolved, cells, datasets)
    if out is not None and (earlier := records.write(out)):
        Console(stderr=True).print(f"The folder's earlier results are now in {earlier}", markup=False, soft_wrap=True)
    return records.results


def load_datasets(cells: list[Cell], device: torch.device) -> dict[str, Dataset]:
    """All before any work starts, so that a misspelt relation is refused at once."""
    datasets = {name: data.load(name).to(device) for name in dict.fromkeys(cell.dataset for cell in cells)}
    for cell in cells:
        for relation in cell.threat.relations or ():
            datasets[cell.dataset].graph.schema.relation_index(relation)
    return datasets


def score_cells(
    name: str, grid: Grid, cells: list[Cell], datasets: dict[str, Dataset], opening: Opening = Workshop
) -> Records:
    recorder = Recorder(name, grid, datasets[cells[0].dataset].graph.device)
    with progress(len(cells)) as (report, advance):
        for workshop, cell in _workshops(grid, cells, datasets, report, opening):
            recorder.add(workshop, cell)
            advance()
    return recorder.records()


def pick_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ("cpu", *gpus) and not (name == "cuda" and gpus):
        raise InputError(f"no device {name!r} here: choose from {', '.join(['auto', 'cpu', *gpus])}")
    return torch.device(name)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else list(value)


def _workshops(
    grid: Grid, cells: list[Cell], datasets: dict[str, Dataset], report: Report, opening: Opening = Workshop
) -> Iterator[tuple[Workshop, Cell]]:
    for (name, seed), group in groupby(cells, lambda cell: (cell.dataset, cell.seed)):
        workshop = opening(grid, datasets[name], seed, report)
        yield from ((workshop, cell) for cell in group)


def _plan(work: Iterator[tuple[Workshop, Cell]]) -> pd.DataFrame:
    return pd.DataFrame(
        cell.labels
        | {
            "targets": len(workshop.nodes_for(cell.victim)),
            "cached": store.path_of("cells", workshop.key(cell)).exists(),
        }
        for workshop, cell in work
    )


def check_writable(folder: Path) -> None:
    """Before hours of work, not after them."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
