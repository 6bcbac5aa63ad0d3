"""Where cached files live, and how any file is written without leaving half of it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """Parsed graphs, trained models and flips."""
    return Path(os.environ.get("GHATTACK_CACHE") or user_cache_path("ghattack")).expanduser()


def data_folder() -> Path:
    """Upstream files as downloaded. It may be read-only."""
    return Path(os.environ.get("GHATTACK_DATA") or user_cache_path("ghattack") / "data").expanduser()


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it has been written whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        scratch.replace(path)
