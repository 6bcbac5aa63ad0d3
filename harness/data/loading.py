"""From a data set's name to the data set, by way of the cache."""

import hashlib
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from harness import data, graph, storage
from harness.data import cache
from harness.data.catalog import Source, source_of
from harness.graph import Dataset

_PARSING_CODE = Path(data.__file__).parent, Path(graph.__file__).parent


def load(name: str) -> Dataset:
    """A data set by name. The first call downloads and parses it, and later ones read the cache."""
    source = source_of(name)
    dataset = _parsed_once(name, source) if source.files else resolve_name(source.reader)(*source.arguments)
    return replace(dataset, name=name, caveat=source.caveat)


def _parsed_once(name: str, source: Source) -> Dataset:
    entry, key = storage.cache_folder() / "graphs" / f"{name}.safetensors", _cache_key(source)
    dataset = cache.read(entry, key)
    if dataset is None:
        paths = data.fetch(name)
        dataset = resolve_name(source.reader)(*paths)
        cache.write(entry, key, dataset)
    return dataset


def _cache_key(source: Source) -> str:
    digest = hashlib.sha256(repr([source.reader, *(file.sha256 for file in source.files)]).encode())
    for folder in _PARSING_CODE:
        for module in sorted(folder.glob("*.py")):
            digest.update(module.read_bytes())
    return digest.hexdigest()
