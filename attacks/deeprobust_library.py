"""Imports DeepRobust on first use, which takes seconds. Its absence is noticed at once."""

import io
import sys
import warnings
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

if _missing := [name for name in ("deeprobust", "torch_geometric", "numba", "gensim") if not find_spec(name)]:
    raise ModuleNotFoundError(f"it needs {_missing[0]}: pip install 'ghattack-harness[deeprobust]'")


@cache
def library() -> Any:
    """All that DeepRobust's targeted attacks take from torch_scatter is a sum by index.

    That package takes minutes to compile, so PyG's sum stands in for it during the import.
    """
    from torch_geometric.utils import scatter

    warnings.filterwarnings("ignore", ".*is deprecated", module="deeprobust")
    stand_in = ModuleType("torch_scatter")
    vars(stand_in)["scatter_add"] = lambda source, index, dim, dim_size: scatter(source, index, dim, dim_size, "sum")
    sys.modules.setdefault("torch_scatter", stand_in)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):  # about parts that we never use
            names = "defense", "targeted_attack", "utils"
            return SimpleNamespace(**{name: import_module(f"deeprobust.graph.{name}") for name in names})
    finally:
        if sys.modules["torch_scatter"] is stand_in:
            del sys.modules["torch_scatter"]
