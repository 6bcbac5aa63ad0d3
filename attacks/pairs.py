"""A one-hidden-layer score for all pairs of two node sets, without holding a hidden vector per pair."""

from typing import Any

import torch
from torch import Tensor

from harness.engine.attention import block_rows


def pair_scores(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
    """[i, j] is weights · ReLU(left[i] + right[j])."""
    return _PairScores.apply(left, right, weights)


class _PairScores(torch.autograd.Function):
    """ReLU(a + b) = max(b, −a) + a, which takes one pass over a block where the plain form takes two."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, weights)
        columns, scores = right.T.contiguous(), left.new_empty(len(left), len(right))
        step = _step(right)
        for some, out in zip((-left[..., None]).split(step), scores.split(step), strict=True):
            torch.matmul(weights[None], torch.maximum(columns, some), out=out[:, None])
        return scores.add_((left @ weights)[:, None])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        left, right, weights = ctx.saved_tensors
        columns, step = right.T.contiguous(), _step(right)
        by_left, by_right = [], torch.zeros_like(columns)
        for some, some_grad in zip(left[..., None].split(step), grad[:, None].split(step), strict=True):
            active = (columns + some).gt_(0).mul_(some_grad)
            by_left.append(active.sum(2))
            by_right += active[0] if step == 1 else active.sum(0)
        to_left, to_right = torch.cat(by_left), by_right.T
        return to_left * weights, to_right * weights, (to_left * left).sum(0) + (to_right * right).sum(0)


def _step(right: Tensor) -> int:
    return block_rows(2 * right.numel(), right.device, least=1)
