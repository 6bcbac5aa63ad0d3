"""The Jaccard detector (Wu et al., 2019), extended to typed graphs."""

from torch import Tensor

from harness.contracts import Detector, Targets, Task
from harness.engine import nearest_of_own_type
from harness.engine.kernels import spmm
from harness.errors import NotApplicableError
from harness.graph import Csr, Flips


def jaccard(some: Csr, others: Csr) -> Tensor:
    """[some, others]: |F_u ∩ F_v| / |F_u ∪ F_v| for two patterns of features, and 1 where both have none."""
    shared = spmm(others, None, some.to_dense().T)
    return (shared / (others.degree[:, None] + some.degree - shared)).nan_to_num_(1.0).T


class Jaccard(Detector):
    """Flags a target that shares too few features with one of its nearest nodes of the same type."""

    ceiling = 1.0

    def suspicion(self, task: Task, targets: Targets, flips: Flips) -> Tensor:
        kind = task.dataset.target
        if kind not in task.graph.features:
            raise NotApplicableError("Jaccard similarity needs node features")
        neighbours = nearest_of_own_type(task.graph, kind, targets.nodes, flips)
        features = task.graph.features[kind].positive
        return ((1 - jaccard(features.take(targets.nodes), features)) * neighbours).amax(1)
