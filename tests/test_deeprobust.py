"""Checks against DeepRobust. Run with `tox -e deeprobust`."""

import pytest
import torch
from scipy.sparse import csr_matrix

from harness.data.demo import generate
from harness.defenses.jaccard import jaccard

defense = pytest.importorskip("deeprobust.graph.defense", reason="run tox -e deeprobust")


def test_jaccard_similarities_match():
    features, nodes = generate().graph.features["paper"], torch.arange(0, 600, 20)
    rows, theirs = csr_matrix(features.to_dense().numpy()), defense.GCNJaccard(features.width, 4, 3, device="cpu")
    expected = torch.tensor([[theirs._jaccard_similarity(rows[v], rows[u]) for u in range(40)] for v in nodes.tolist()])
    assert len(expected.unique()) > 10
    torch.testing.assert_close(jaccard(features, nodes)[:, :40], expected.float())
