"""To and from DGL's heterographs."""

import dgl

from harness.data.edge_types import edge_types
from harness.graph import Graph


def graph_to_dgl(graph: Graph) -> dgl.DGLGraph:
    """An edge type per channel, and a dense `x` for the types that have features. DGL sorts the types by name."""
    edges = {edge_type: tuple(pairs) for edge_type, pairs in edge_types(graph).items()}
    hetero = dgl.heterograph(edges, dict(graph.counts))
    for kind, features in graph.features.items():
        hetero.nodes[kind].data["x"] = features.to_dense()
    return hetero
