"""Built-in data sets and users' own. Imported lazily, so that listing them needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.data.dgl_graphs import from_dgl, to_dgl
    from harness.data.download import fetch
    from harness.data.loading import load, register
    from harness.data.noise import noised
    from harness.data.pyg import from_pyg, to_pyg
    from harness.data.saving import save
    from harness.data.summary import info

__all__ = ["fetch", "from_dgl", "from_pyg", "info", "load", "noised", "register", "save", "to_dgl", "to_pyg"]

_HOMES = {
    "fetch": "download",
    "from_dgl": "dgl_graphs",
    "from_pyg": "pyg",
    "info": "summary",
    "load": "loading",
    "noised": "noise",
    "register": "loading",
    "save": "saving",
    "to_dgl": "dgl_graphs",
    "to_pyg": "pyg",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
