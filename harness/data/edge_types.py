"""Edges as PyG and DGL keep them: each direction of a relation is an edge type of its own."""

import torch
from torch import Tensor

from harness.graph import Graph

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
