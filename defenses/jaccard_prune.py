"""Edge pruning by Jaccard similarity (Wu et al., 2019), the usual form of that defense."""

from torch import Tensor

from harness.contracts import Purifier
from harness.errors import NotApplicableError
from harness.graph import Csr, Dataset, Relation
from harness.settings import Rate

from .jaccard import jaccard

_DENSE = 8


class JaccardPrune(Purifier):
    """Drops each edge whose ends' features have a Jaccard similarity below `threshold`.

    A relation is left alone unless its two types have features of the same width.
    """

    threshold: Rate = 0.01

    def keeps(self, dataset: Dataset, relation: Relation, head: Tensor, tail: Tensor) -> Tensor:
        features, relations = dataset.graph.features, dataset.graph.schema.relations
        comparable = [r for r in relations if r.head in features and r.tail in features]
        comparable = [r for r in comparable if features[r.head].width == features[r.tail].width]
        if not comparable:
            raise NotApplicableError("no relation joins two node types with the same features")
        if relation not in comparable:
            return head >= 0
        return (
            _similarity(features[relation.head].positive, head, features[relation.tail].positive, tail)
            >= self.threshold
        )


def _similarity(left: Csr, head: Tensor, right: Csr, tail: Tensor) -> Tensor:
    """|F_h ∩ F_t| / |F_h ∪ F_t| for each pair, and 1 where both have no feature."""
    for some, ends, others, far in (left, head, right, tail), (right, tail, left, head):
        nodes, node = ends.unique(return_inverse=True)
        if 0 < len(nodes) * others.height <= _DENSE * len(ends):  # an attack asks for all the pairs at a few nodes
            return jaccard(some.take(nodes), others)[node, far]
    pair, feature = left.entries(head)
    shared = pair[right.find(tail[pair], feature) >= 0].bincount(minlength=len(head))
    return (shared / (left.degree[head] + right.degree[tail] - shared)).nan_to_num_(1.0)
