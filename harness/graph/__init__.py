"""Sparse typed graphs, their labels, and edits to them."""

from harness.graph.csr import Csr
from harness.graph.dataset import Dataset
from harness.graph.flips import Flips
from harness.graph.graph import Graph
from harness.graph.schema import Channel, MetaPath, Relation, Schema

__all__ = ["Channel", "Csr", "Dataset", "Flips", "Graph", "MetaPath", "Relation", "Schema"]
