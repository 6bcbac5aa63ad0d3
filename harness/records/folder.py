"""Replaces the files in a run's folder so that no interruption loses a run or mixes two."""

import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

RESULTS, OUTCOMES, FLIPS, MANIFEST = FILES = ("results.csv", "outcomes.parquet", "flips.parquet", "run.json")


def stamp(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None


def swap_in(scratch: Path, folder: Path, keep: bool) -> Path | None:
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
