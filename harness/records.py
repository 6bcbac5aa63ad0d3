"""What a run leaves in its folder, as docs/results.md describes it."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pandas import DataFrame

from harness import storage
from harness.errors import InputError

FORMAT = 1
RESULTS, OUTCOMES, FLIPS, MANIFEST = FILES = ("results.csv", "outcomes.parquet", "flips.parquet", "run.json")

TEXT, COUNT, NUMBER, FLAG = "string", "Int64", "float64", "boolean"
COLUMNS = {
    "dataset": TEXT,
    "victim": TEXT,
    "attack": TEXT,
    "variant": TEXT,
    "surrogate": TEXT,
    "defense": TEXT,
    "threat": TEXT,
    "budget": TEXT,
    "seed": COUNT,
    "split": TEXT,
    "targets": COUNT,
    "clean_micro_f1": NUMBER,
    "micro_f1": NUMBER,
    "robust_accuracy": NUMBER,
    "fit_seconds": NUMBER,
    "attack_seconds": NUMBER,
    "status": TEXT,
    "attack_variant": TEXT,
    "victim_variant": TEXT,
    "surrogate_variant": TEXT,
    "defense_variant": TEXT,
    "adaptive": FLAG,
    "access": TEXT,
    "zero_gradients": NUMBER,
    "split_size": COUNT,
    "passes": NUMBER,
    "device": TEXT,
    "threads": COUNT,
    "detections": NUMBER,
    "false_alarms": NUMBER,
    "undetected_errors": NUMBER,
    "auc": NUMBER,
    "threshold": NUMBER,
    "can_fire": FLAG,
    "cell": TEXT,
    "flips": TEXT,
    "diagnostics": TEXT,
}
OUTCOME_COLUMNS = {
    "cell": TEXT,
    "node": "int64",
    "node_id": TEXT,
    "degree": "int64",
    "label": "int64",
    "clean": "int64",
    "attacked": "int64",
    "flagged": "bool",
}
FLIP_COLUMNS = {
    "flips": TEXT,
    "node": "int64",
    "relation": TEXT,
    "head": "int64",
    "tail": "int64",
    "kind": TEXT,
    "node_id": TEXT,
    "head_id": TEXT,
    "tail_id": TEXT,
}
VARIANTS = [name for name in COLUMNS if name.endswith("_variant")]
REQUIRED = ["cell", "dataset", "victim", "attack", "seed", "split", "status"]
REQUIRED_IF_OK = ["targets", "micro_f1", "robust_accuracy"]

# Spreadsheets run text that starts like this. The apostrophe is listed so that quoting can be undone.
_FORMULA = r"([ \t\r\n=+\-@'])"
_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    COUNT: (lambda text: int(text.removesuffix(".0")), "a whole number"),
    NUMBER: (float, "a plain number such as 31.5"),
    FLAG: (lambda text: bool(["false", "true"].index(text.lower())), "True or False"),
}

T = TypeVar("T")


@dataclass(eq=False)
class Records:
    """A row per cell, a row per cell and target, a row per flip, and how they were made."""

    results: DataFrame
    outcomes: DataFrame = field(default_factory=DataFrame)
    flips: DataFrame = field(default_factory=DataFrame)
    manifest: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.results = _completed(self.results)
        self.outcomes = _typed(self.outcomes, OUTCOME_COLUMNS)
        self.flips = _typed(self.flips, FLIP_COLUMNS)

    @classmethod
    def read(cls, folder: Path | str) -> Records:
        folder = Path(folder).expanduser()
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder: name the one that holds {RESULTS}")
        # Every write removes the manifest first and puts it back last, so an unchanged one vouches for the rest.
        while (stamp := _stamp(folder / MANIFEST)) is not None:
            try:
                records = cls._from_files(folder)
            except InputError:
                if stamp == _stamp(folder / MANIFEST):
                    raise
            else:
                if stamp == _stamp(folder / MANIFEST):
                    return records
        stopped = any((folder / name).exists() for name in FILES)
        hint = ": if a run was stopped as it wrote here, run it again" if stopped else ""
        raise InputError(f"{folder / MANIFEST} is missing{hint}")

    @classmethod
    def _from_files(cls, folder: Path) -> Records:
        # The manifest goes first, since a newer format explains whatever else looks wrong.
        manifest = _load(folder / MANIFEST, _read_manifest)
        return cls(
            _load(folder / RESULTS, _read_results),
            _load(folder / OUTCOMES, lambda path: _typed(pd.read_parquet(path), OUTCOME_COLUMNS)),
            _load(folder / FLIPS, lambda path: _typed(pd.read_parquet(path), FLIP_COLUMNS)),
            manifest,
        )

    def write(self, folder: Path | str) -> Path | None:
        """Store the run. If that would lose earlier results, move them aside and return where they went."""
        folder = Path(folder).expanduser()
        manifest = json.dumps({**self.manifest, "format": FORMAT}, indent=2, default=str)
        try:
            storage.sweep(folder)
            with storage.scratch_in(folder) as scratch:
                (scratch / RESULTS).write_bytes(csv_text(self.results).encode())
                self.outcomes.to_parquet(scratch / OUTCOMES, index=False)
                self.flips.to_parquet(scratch / FLIPS, index=False)
                (scratch / MANIFEST).write_text(manifest + "\n", encoding="utf-8")
                with storage.alone_in(folder):
                    return _swap_in(scratch, folder, keep=not self._supersedes(folder))
        except OSError as error:
            raise storage.unwritable(folder, error) from error

    def _supersedes(self, folder: Path) -> bool:
        try:
            return _finished(Records.read(folder).results) <= _finished(self.results)
        except InputError:
            return False


def csv_text(frame: DataFrame) -> str:
    """CSV in which an apostrophe stands before any text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(["string", "object"]).astype(TEXT)
    quoted = {name: text[name].str.replace(f"^{_FORMULA}", r"'\1", regex=True) for name in text}
    # The csv module quotes a bare carriage return only if the line ending has one.
    ending = "\r\n" if any(text[name].str.contains("\r").any() for name in text) else "\n"
    return frame.assign(**quoted).to_csv(index=False, lineterminator=ending)


def _finished(results: DataFrame) -> set[str]:
    return set(results.cell[results.status == "ok"])


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _swap_in(scratch: Path, folder: Path, keep: bool) -> Path | None:
    """Wherever this is cut short, the old run is whole in the folder or in earlier/, and no mixture has a manifest."""
    earlier = _copy_aside(scratch, folder)
    (folder / MANIFEST).unlink(missing_ok=True)
    for name in FILES:
        (scratch / name).replace(folder / name)
    if earlier and not keep:
        earlier.replace(scratch / "superseded")
        with suppress(OSError):
            earlier.parent.rmdir()
    return earlier if keep else None


def _copy_aside(scratch: Path, folder: Path) -> Path | None:
    old = [folder / name for name in FILES if (folder / name).exists()]
    if not old:
        return None
    copy, earlier = scratch / "old", folder / "earlier" / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    copy.mkdir()
    for path in old:
        shutil.copy2(path, copy)
    earlier.parent.mkdir(exist_ok=True)
    copy.replace(earlier)
    return earlier


def _typed(frame: DataFrame, columns: dict[str, str]) -> DataFrame:
    if len(frame) and (absent := [name for name in columns if name not in frame]):
        raise InputError(f"no column {absent[0]!r}")
    return frame.reindex(columns=list(columns)).astype(columns).reset_index(drop=True)


def _completed(results: DataFrame) -> DataFrame:
    """Every column, typed and in order, with defaults for what was left out."""
    if strange := [name for name in results if name not in COLUMNS]:
        raise InputError(f"unknown column {strange[0]!r}")
    results = _typed(results.reindex(columns=list(COLUMNS)), COLUMNS)
    results = results.fillna({name: "" for name, kind in COLUMNS.items() if kind == TEXT})
    results["adaptive"] = results.adaptive.fillna(False)
    results["threat"] = results.threat.replace("", "paper")
    combined = pd.Series(["; ".join(filter(None, row)) for row in results[VARIANTS].to_numpy()], dtype=TEXT)
    results["variant"] = results.variant.where(results.variant != "", combined)
    _check(results)
    return results


def _check(results: DataFrame) -> None:
    blank = results[REQUIRED + REQUIRED_IF_OK].astype(TEXT).fillna("") == ""
    scores, times = results[["micro_f1", "robust_accuracy"]], results[["fit_seconds", "attack_seconds"]]
    faults = {
        **{f"has no {name}": blank[name] for name in REQUIRED},
        **{f"is ok but has no {name}": blank[name] & (results.status == "ok") for name in REQUIRED_IF_OK},
        "has a status other than ok, n/a: or failed:": ~results.status.str.match("ok$|n/a:|failed:"),
        "is ok but has fewer than one target": (results.targets.fillna(0) < 1) & (results.status == "ok"),
        "has a score outside 0 to 100": ((scores < 0) | (scores.round(3) > 100)).any(axis=1),
        "has a negative or endless time": ((times < 0) | (times == math.inf)).any(axis=1),
        "repeats the cell id of an earlier one": results.cell.duplicated(),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"result {rows.idxmax() + 1} {fault}")


def _load(path: Path, reader: Callable[[Path], T]) -> T:
    if not path.exists():
        raise InputError(f"{path} is missing")
    try:
        return reader(path)
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    version = manifest.pop("format", None) if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError("it has no format number")
    if version > FORMAT:
        raise InputError(f"format {version} is newer than {FORMAT}; upgrade ghattack-harness")
    for key, kind in {"datasets": dict, "notes": dict, "departures": list}.items():
        if not isinstance(manifest.get(key, kind()), kind):
            raise InputError(f"{key!r} is not a {kind.__name__}")
    return manifest


def _read_results(path: Path) -> DataFrame:
    layout = "it must be comma-separated, with the column names in its first row"
    try:
        # Everything is read as text, so that names such as 007 and NA stay as they are.
        rows = pd.read_csv(path, header=None, dtype=TEXT, na_filter=False, encoding="utf-8-sig").fillna("")
    except pd.errors.ParserError as error:
        raise InputError(f"{error}; {layout}") from error
    rows = rows[rows.map(str.strip).ne("").any(axis=1)]
    header = rows.head(1).to_numpy().ravel().tolist()
    for name in COLUMNS:
        if header.count(name) != 1:
            raise InputError(f"{'more than one' if name in header else 'no'} column {name!r}; {layout}")
    return _completed(DataFrame({name: _parsed(name, rows.iloc[1:, header.index(name)]) for name in COLUMNS}))


def _parsed(name: str, texts: pd.Series) -> pd.Series:
    if COLUMNS[name] == TEXT:
        return texts.str.replace(f"^'{_FORMULA}", r"\1", regex=True)
    parse, expected = _PARSERS[COLUMNS[name]]
    values = []
    for number, text in enumerate(texts.str.strip(), 1):
        try:
            values.append(parse(text) if text else None)
        except ValueError:
            raise InputError(f"result {number} has {name} {text!r}, which is not {expected}") from None
    return pd.Series(values, index=texts.index, dtype=COLUMNS[name])
