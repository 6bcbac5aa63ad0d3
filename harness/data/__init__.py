"""The data sets: `load`, `fetch` and `info`. Imported lazily, so that listing them needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.data.download import fetch
    from harness.data.loading import load
    from harness.data.summary import info

__all__ = ["fetch", "info", "load"]

_HOMES = {"fetch": "download", "info": "summary", "load": "loading"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
