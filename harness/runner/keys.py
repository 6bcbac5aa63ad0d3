"""Cache keys. A key covers settings, the files that they name, and all the code that can affect a result."""

import ast
import hashlib
import json
import secrets
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from site import getsitepackages, getusersitepackages
from typing import Any

_LIBRARY_FOLDERS = [Path(p) for p in (sysconfig.get_path("stdlib"), *getsitepackages(), getusersitepackages())]
_parsed: dict[str, tuple[object, str, list[str]]] = {}


def digest(*parts: Any) -> str:
    """Of JSON values. A path counts by its contents, so that a changed checkpoint is a changed key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_contents).encode()).hexdigest()[:20]


@cache
def code_digest(definition: Any) -> str:
    """Of a class's or function's module and of what that imports, other people's installed libraries apart."""
    if _source(definition.__module__) is None:
        return secrets.token_hex(10)  # typed into a notebook: with no source to compare, nothing is reused
    own = {"harness", definition.__module__.partition(".")[0]}
    seen: dict[str, str] = {}
    waiting = [definition.__module__]
    while waiting:
        name = waiting.pop()
        if name not in seen and (name.partition(".")[0] in own or _is_users(name)) and _source(name):
            seen[name], imports = _parse(name)
            waiting += imports
    return digest(definition.__qualname__, sorted(seen.values()))


def _contents(value: Any) -> Any:
    if not isinstance(value, Path):
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)
    paths = sorted(value.rglob("*")) if value.is_dir() else [value]
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()]


def _spec(name: str) -> Any:
    try:
        return find_spec(name)
    except (ImportError, ValueError):  # a name inside a module, or an optional import that is absent
        return None


def _source(name: str) -> Path | None:
    origin = getattr(sys.modules.get(name), "__file__", None) or getattr(_spec(name), "origin", None)
    return Path(origin) if origin and origin.endswith(".py") else None


def _is_users(name: str) -> bool:
    spec = _spec(name.partition(".")[0])
    places = [] if spec is None else [*(spec.submodule_search_locations or [spec.origin])]
    return any(place and not any(Path(place).is_relative_to(lib) for lib in _LIBRARY_FOLDERS) for place in places)


def _parse(name: str) -> tuple[str, list[str]]:
    """A module's digest and imports. They are read again only when it is reloaded, so they match the running code."""
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    if loaded is None or name not in _parsed or _parsed[name][0] is not loaded:
        path = _source(name)
        assert path is not None
        text = path.read_bytes()
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        _parsed[name] = loaded, hashlib.sha256(text).hexdigest(), list(_imports(ast.parse(text), package))
    return _parsed[name][1:]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
