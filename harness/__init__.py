"""A benchmark of structure attacks on heterogeneous graph neural networks."""

from pathlib import Path

# In a checkout the plugin folders lie beside this package; a wheel has them inside it.
_here = Path(__file__).parent
if not (_here / "attacks").is_dir():
    __path__.append(str(_here.parent))
