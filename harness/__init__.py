"""A benchmark of structure attacks on heterogeneous graph neural networks."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.checking.gate import check
    from harness.records import export
    from harness.runner.listing import available
    from harness.runner.running import run
    from harness.runner.verifying import verify
    from harness.scaffolding import new

__all__ = ["available", "check", "export", "new", "run", "verify"]

# In a checkout the plugin folders lie beside this package; a wheel has them inside it.
_here = Path(__file__).parent
if not (_here / "attacks").is_dir():
    __path__.append(str(_here.parent))

_HOMES = {
    "available": "runner.listing",
    "check": "checking.gate",
    "export": "records",
    "new": "scaffolding",
    "run": "runner.running",
    "verify": "runner.verifying",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `ghattack --help` needs no torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)
