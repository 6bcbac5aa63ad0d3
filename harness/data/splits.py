"""Our own splits, for data that comes without the paper's."""

import numpy as np
import torch
from torch import Tensor


def split_per_class(labels: Tensor, train: int, val: int, seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """Sorted ids: `train` and `val` nodes drawn from each class, and every other labelled node to test on."""
    random = np.random.RandomState(seed)  # numpy keeps this generator's stream the same in every release
    order = torch.from_numpy(random.permutation(len(labels)))
    by_class = [
        order[labels[order] == label].tensor_split([train, train + val]) for label in range(int(labels.max()) + 1)
    ]
    train_ids, val_ids, test_ids = (torch.cat(parts).sort().values for parts in zip(*by_class, strict=True))
    return train_ids, val_ids, test_ids
