"""ACM and IMDB as the GTN authors packed them: three pickles over global node ids."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch
from scipy import sparse

from harness.data.relations import between, first_ids, local_edges, round_trips
from harness.data.unpickle import unpickle
from harness.graph import Csr, Dataset, Graph


def read_acm(path: Path) -> Dataset:
    return read(path, {"paper": 3025, "author": 5912, "subject": 57})


def read_imdb(path: Path) -> Dataset:
    return read(path, {"movie": 4661, "director": 2270, "actor": 5841})


def read(path: Path, counts: Mapping[str, int]) -> Dataset:
    """The files record no node types, so `counts` gives them in order, the target type first."""
    with ZipFile(path) as archive:
        matrices, splits, dense = (
            unpickle(archive.open(f"{part}.pkl")) for part in ("edges", "labels", "node_features")
        )
    target, *others = counts
    pairs = [np.stack(matrix.nonzero()) for matrix in matrices]
    edges = {}
    for other, forward, reverse in zip(others, pairs[::2], pairs[1::2], strict=True):
        relation = between(target, other)
        edges[relation] = local_edges(relation, forward, reverse, counts)
    features = {
        kind: Csr.from_scipy(sparse.csr_array(dense[first : first + counts[kind]]))
        for kind, first in first_ids(counts).items()
    }
    graph = Graph(counts, edges, features, round_trips(target, *others))

    splits = [torch.tensor(split, dtype=torch.long) for split in splits]
    nodes, classes = torch.cat(splits).T
    labels = torch.full((counts[target],), -1).index_copy(0, nodes, classes)
    train, val, test = (split[:, 0].sort().values for split in splits)
    return Dataset(path.stem, graph, target, int(classes.max()) + 1, labels, train, val, test)
