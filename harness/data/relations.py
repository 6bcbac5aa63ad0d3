"""Naming relations and meta-paths, and reading relations from files that list both directions."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from harness.errors import InputError
from harness.graph import Relation


def between(head: str, tail: str) -> Relation:
    return Relation(f"{head}-{tail}", head, tail)


def round_trips(head: str, *tails: str) -> dict[str, list[str]]:
    """The meta-paths out to each tail type and back, named by initials: PAP, PSP."""
    names = {tail: between(head, tail).name for tail in tails}
    return {f"{head[0]}{tail[0]}{head[0]}".upper(): [name, f"~{name}"] for tail, name in names.items()}


def first_ids(counts: Mapping[str, int]) -> dict[str, int]:
    """Where each type starts, when nodes are numbered through all the types in order."""
    return dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))


def local_edges(relation: Relation, forward: np.ndarray, reverse: np.ndarray, counts: Mapping[str, int]) -> Tensor:
    """Edges with ids that count within a type, from two [2, edges] arrays of global ids that must mirror."""
    pairs = set(zip(*forward.tolist(), strict=True))
    if unmatched := pairs ^ set(zip(*reverse[::-1].tolist(), strict=True)):
        head, tail = min(unmatched)
        raise InputError(
            f"relation {relation.name} disagrees with its reverse: "
            f"the edge between nodes {head} and {tail} is listed in one direction only"
        )
    first = first_ids(counts)
    return torch.from_numpy(forward).long() - torch.tensor([[first[relation.head]], [first[relation.tail]]])
