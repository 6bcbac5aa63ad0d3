"""Random rewiring of any data set."""

from dataclasses import replace

import torch
from numpy.random import RandomState
from torch import Tensor

from harness.errors import InputError
from harness.graph import Dataset, Relation
from harness.graph.csr import locate


def noised(dataset: Dataset, share: float = 0.1, seed: int = 0) -> Dataset:
    """With a share of each relation's edges replaced by pairs drawn evenly from those that were not edges."""
    if not 0 <= share <= 1:
        raise InputError(f"the share of edges to replace must be from 0 to 1, not {share}")
    random, graph = RandomState(seed), dataset.graph
    edges = {
        r: _rewired(random, r, pairs.cpu(), (graph.counts[r.head], graph.counts[r.tail]), share).to(graph.device)
        for r, pairs in graph.edges.items()
    }
    caveat = "; ".join(filter(None, [dataset.caveat, f"{100 * share:g}% of edges replaced at random"]))
    return replace(dataset, name=f"{dataset.name}-noise", graph=replace(graph, edges=edges), caveat=caveat)


def _rewired(random: RandomState, relation: Relation, pairs: Tensor, shape: tuple[int, int], share: float) -> Tensor:
    """A relation that is nearly complete has only as many edges replaced as there are other pairs."""
    (heads, tails), same_type = shape, relation.head == relation.tail
    possible = heads * (tails - same_type) // (2 if relation.symmetric else 1)
    old, new = pairs[0] * tails + pairs[1], pairs.new_empty(0)
    wanted = min(round(share * len(old)), possible - len(old))
    while len(new) < wanted:
        draws = 16 + 2 * (wanted - len(new)) * possible // (possible - len(old) - len(new))
        ends = torch.stack([torch.from_numpy(random.randint(count, size=draws, dtype="int64")) for count in shape])
        head, tail = ends.sort(dim=0).values if relation.symmetric else ends
        keys = (head * tails + tail)[(head != tail) | (not same_type)]
        new = torch.cat([new, keys[locate(old, keys) < 0]]).unique()
    keys = torch.cat([old[random.permutation(len(old))[wanted:]], new[random.permutation(len(new))[:wanted]]])
    return torch.stack([keys // tails, keys % tails])
