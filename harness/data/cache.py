"""A parsed data set as one safetensors file, with a JSON outline in its header."""

import json
import zlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from harness import storage
from harness.errors import InputError
from harness.graph import Csr, Dataset, Graph, Relation

_TASK_TENSORS = "labels", "train", "val", "test"
_TASK_FACTS = "name", "target", "classes", "caveat"


def write(path: Path, key: str, dataset: Dataset) -> None:
    outline, tensors = _take_apart(dataset)
    text = json.dumps(outline)
    try:
        with storage.atomically(path) as scratch:
            save_file(tensors, scratch, {"key": key, "outline": text, "checksum": _checksum(text, tensors)})
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write {path} ({error}): set GHATTACK_CACHE to a writable folder") from error


def read(path: Path, key: str) -> Dataset | None:
    """None if the entry is absent, damaged, or was written under another key."""
    try:
        with safe_open(path, "pt") as entry:
            header, names = entry.metadata() or {}, entry.keys()
            if header.get("key") != key:
                return None
            # Cloned, or the tensors would stay mapped to a file that can change.
            tensors = {name: entry.get_tensor(name).clone() for name in names}
    except (OSError, SafetensorError):
        return None
    if header.get("checksum") != _checksum(header.get("outline", ""), tensors):
        return None
    return _put_together(json.loads(header["outline"]), tensors)


def _checksum(outline: str, tensors: dict[str, Tensor]) -> str:
    """Safetensors notices a cut-off file, but not a changed byte."""
    checksum = zlib.crc32(outline.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().data, checksum)
    return str(checksum)


def _take_apart(dataset: Dataset) -> tuple[dict[str, Any], dict[str, Tensor]]:
    graph = dataset.graph
    outline = {
        "task": {fact: getattr(dataset, fact) for fact in _TASK_FACTS},
        "counts": dict(graph.counts),
        "relations": list(graph.edges),
        "widths": {kind: features.width for kind, features in graph.features.items()},
        "metapaths": dict(graph.metapaths),
    }
    tensors = {name: getattr(dataset, name) for name in _TASK_TENSORS}
    tensors |= {f"edges/{relation.name}": pairs for relation, pairs in graph.edges.items()}
    for kind, features in graph.features.items():
        tensors |= {f"ptr/{kind}": features.ptr, f"col/{kind}": features.col}
        if features.values is not None:
            tensors[f"values/{kind}"] = features.values
    # Cloned, as safetensors refuses tensors that share memory.
    return outline, {name: tensor.contiguous().clone() for name, tensor in tensors.items()}


def _put_together(outline: dict[str, Any], tensors: dict[str, Tensor]) -> Dataset:
    relations = [Relation(*fields) for fields in outline["relations"]]
    edges = {relation: tensors[f"edges/{relation.name}"] for relation in relations}
    features = {
        kind: Csr(tensors[f"ptr/{kind}"], tensors[f"col/{kind}"], width, tensors.get(f"values/{kind}"))
        for kind, width in outline["widths"].items()
    }
    task = outline["task"] | {name: tensors[name] for name in _TASK_TENSORS}
    return Dataset(graph=Graph(outline["counts"], edges, features, outline["metapaths"]), **task)
