"""Getting upstream files into the data folder, and checking the ones that are there."""

from pathlib import Path

import pooch
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from harness import storage
from harness.data.catalog import File, source_of
from harness.errors import InputError


def fetch(name: str) -> list[Path]:
    """The checked files of a data set. Absent ones are downloaded; present ones are never changed."""
    source = source_of(name)
    if source.base:
        return fetch(source.base)
    paths = [storage.data_folder() / file.name for file in source.files]
    absent = [(file, path) for file, path in zip(source.files, paths, strict=True) if not _is_present(file, path)]
    if absent:
        console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        console.print(f"Downloading {name}. Credit: {source.credit}\nTerms: {source.terms}")
        for file, path in absent:
            _download(file, path, console)
    return paths


def _is_present(file: File, path: Path) -> bool:
    """A wrong file is an error, and not a reason to download: it may be the user's only copy of something."""
    if not file.sha256:
        if not path.is_file():
            raise InputError(f"{file.name} has no checksum to verify a download: get {file.url} and put it at {path}")
        return True
    try:
        checksum = pooch.file_hash(str(path))
    except FileNotFoundError:
        return False
    except OSError as error:
        raise _unusable(file, path, f"cannot be read ({error.strerror})") from error
    if checksum != file.sha256:
        raise _unusable(file, path, "is cut off or is another file")
    return True


def _download(file: File, path: Path, console: Console) -> None:
    columns = *Progress.get_default_columns(), DownloadColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    downloader = pooch.HTTPDownloader(progressbar=_Bar(progress, file.name), chunk_size=1 << 16)
    remote = pooch.Pooch(path.parent, "", {path.name: file.sha256}, urls={path.name: file.url})
    pooch.get_logger().setLevel("WARNING")  # the bar says the same as its log
    try:
        with progress:
            remote.fetch(path.name, downloader=downloader)
    except ValueError as error:
        raise _unusable(file, path, "arrived with the wrong checksum") from error
    except OSError as error:  # network errors are of this kind too
        raise _unusable(file, path, f"is missing and its download failed ({type(error).__name__})") from error


def _unusable(file: File, path: Path, problem: str) -> InputError:
    return InputError(f"{file.name} {problem}: get {file.url} (SHA-256 {file.sha256}) and put it at {path}")


class _Bar:
    """A rich progress bar behind the tqdm methods that pooch calls."""

    total = 0

    def __init__(self, progress: Progress, title: str) -> None:
        self._progress, self._task = progress, progress.add_task(title, total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, total=self.total or None, advance=size)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
