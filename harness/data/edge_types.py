"""Graphs as PyG and DGL keep them: an edge type for each direction, and named tensors on the node types."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from harness.data.draft import Draft, target_among
from harness.data.options import Options
from harness.data.splits import PARTS
from harness.errors import InputError
from harness.graph import Csr, Dataset, Graph, Relation

_ROLES = {
    "features": ("x", "feat", "feature", "features", "h"),
    "labels": ("y", "label", "labels"),
    "train": ("train_mask",),
    "val": ("val_mask", "valid_mask"),
    "test": ("test_mask",),
}

EdgeType = tuple[str, str, str]
"""The source's type, a name, and the destination's type."""


def edge_types(graph: Graph) -> dict[EdgeType, Tensor]:
    """[2, edges] of (source, destination). A symmetric relation has one edge type, which holds both directions."""
    listed = {}
    for (name, head, tail, symmetric), pairs in graph.edges.items():
        listed[head, name, tail] = torch.cat([pairs, pairs.flip(0)], dim=1) if symmetric else pairs.clone()
        if not symmetric:
            listed[tail, f"rev_{name}", head] = pairs.flip(0)
    return listed


def task_tensors(dataset: Dataset, label: str) -> dict[str, Tensor]:
    """The labels, with -1 for none, and a mask for each part of the split."""
    nobody = torch.zeros_like(dataset.labels, dtype=torch.bool)
    masks = {f"{part}_mask": nobody.index_fill(0, getattr(dataset, part), True) for part in PARTS}
    return {label: dataset.labels.clone(), **masks}


def draft_of(
    counts: Mapping[str, int],
    edges: Mapping[EdgeType, Tensor],
    attributes: Mapping[str, Mapping[str, Any]],
    options: Options,
) -> Draft:
    """From the attributes of each node type, under the names that PyG, DGL and OpenHGNN give them."""
    roles = {kind: _by_role(kind, stored, options) for kind, stored in attributes.items()}
    labelled, with_split = ([kind for kind in roles if role in roles[kind]] for role in ("labels", "train"))
    target = target_among(labelled, with_split, options)
    features = {kind: _features(found["features"]) for kind, found in roles.items() if "features" in found}
    split = {part: _members(roles[target][part], counts[target]) for part in PARTS if part in roles[target]}
    listed = {Relation(name, head, tail): pairs.cpu() for (head, name, tail), pairs in edges.items()}
    known = {"num_nodes", *options.ignore, *(name for names in _ROLES.values() for name in names)}
    notes = [f"{kind}.{name} is not read" for kind in attributes for name in attributes[kind] if name not in known]
    return Draft(counts, listed, features, target, class_numbers(roles[target]["labels"]), split, notes=notes)


def class_numbers(labels: Tensor) -> Tensor:
    """From a column of numbers or one-hot rows. A negative number, NaN or a row of zeros is no label."""
    labels = labels.double().nan_to_num(-1)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if ((labels != 0) & (labels != 1)).any() or (labels.sum(1) > 1).any():
            raise InputError("a node has several labels, and the harness needs one class for each")
        return torch.where(labels.any(1), labels.argmax(1), -1)
    if (labels != labels.round()).any():
        raise InputError("the labels must be whole numbers")
    return labels.flatten().clamp(-1, 2**53).long()


def _by_role(kind: str, stored: Mapping[str, Any], options: Options) -> dict[str, Tensor]:
    roles = {}
    for role, names in _ROLES.items():
        found = [name for name in names if name in stored and name not in options.ignore]
        if len(found) > 1:
            raise InputError(f'{kind} has both {found[0]} and {found[1]}: set ignore = ["{found[1]}"], or the other')
        if found:
            roles[role] = torch.as_tensor(stored[found[0]]).detach().cpu()
    return roles


def _features(matrix: Tensor) -> Csr:
    if matrix.layout == torch.strided:
        return Csr.from_dense((matrix[:, None] if matrix.ndim == 1 else matrix.flatten(1)).float())
    entries = matrix.to_sparse_coo().coalesce()
    row, col = entries.indices()
    return Csr.from_rows(row, col, (matrix.shape[0], matrix.shape[1]), entries.values().float())


def _members(mask: Tensor, count: int) -> Tensor:
    if mask.numel() != count or ((mask != 0) & (mask != 1)).any():
        raise InputError(f"a split's mask must be {count} truth values, one for each node of the target type")
    return mask.flatten().nonzero()[:, 0]
