"""To and from PyTorch Geometric's HeteroData."""

from torch_geometric.data import HeteroData

from harness.data.edge_types import edge_types
from harness.graph import Graph


def graph_to_pyg(graph: Graph) -> HeteroData:
    """An edge type per channel, and a dense `x` for the types that have features."""
    hetero = HeteroData()
    for kind, count in graph.counts.items():
        hetero[kind].num_nodes = count
    for kind, features in graph.features.items():
        hetero[kind].x = features.to_dense()
    for edge_type, pairs in edge_types(graph).items():
        hetero[edge_type].edge_index = pairs
    return hetero
