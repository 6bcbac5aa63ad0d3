"""The weighted softmax α = w·exp(s) / Σ w·exp(s), accumulated over blocks of (receiver, sender) pairs.

An edge of weight 0 is absent and still has a gradient. Inside this file heads come first: [heads, rows, ...].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.engine import kernels
from harness.engine.scores import Message
from harness.engine.sizing import room
from harness.graph import Csr

_NOTHING = -1e30  # the peak score of a row that has heard nobody; finite, so that differences stay finite
_CAP = 30.0  # an absent edge may outscore all present ones: its exponent must not overflow
_CACHED_PAIRS = 1 << 19  # dense blocks of this many scores stay in a CPU's cache


def block_rows(pairs_per_row: int, device: torch.device, least: int = 8) -> int:
    """How many rows of a dense block to work on at once."""
    return max(least, _CACHED_PAIRS * room(device) // max(pairs_per_row, 1))


class Block(Protocol):
    """A layout of pairs. `weights` broadcasts against its scores, and None means all ones."""

    @property
    def weights(self) -> Tensor | None: ...

    def pair(self, receiver: Tensor, sender: Tensor) -> Tensor:
        """Add or dot the terms of every pair."""

    def spread(self, per_row: Tensor) -> Tensor:
        """Give every pair its receiver's number."""

    def peak(self, scores: Tensor) -> Tensor: ...

    def total(self, shares: Tensor) -> Tensor: ...

    def mix(self, shares: Tensor, values: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Sparse:
    pattern: Csr
    weights: Tensor | None = None

    def pair(self, receiver: Tensor, sender: Tensor) -> Tensor:
        if receiver.dim() == 3:
            return kernels.sddmm_heads(self.pattern, receiver, sender)
        return self.spread(receiver) + sender.gather(1, self.pattern.col.expand(len(sender), -1))

    def spread(self, per_row: Tensor) -> Tensor:
        return per_row.gather(1, self.pattern.row.expand(len(per_row), -1))

    def peak(self, scores: Tensor) -> Tensor:
        return torch.segment_reduce(scores.T, "max", offsets=self.pattern.ptr, initial=_NOTHING).T

    def total(self, shares: Tensor) -> Tensor:
        zeros = shares.new_zeros(len(shares), self.pattern.height)
        return zeros.scatter_add(1, self.pattern.row.expand_as(shares), shares)

    def mix(self, shares: Tensor, values: Tensor) -> Tensor:
        return kernels.spmm_heads(self.pattern, shares, values)


@dataclass(frozen=True)
class Dense:
    weights: Tensor | None = None

    def pair(self, receiver: Tensor, sender: Tensor) -> Tensor:
        # Scores follow the weights' memory layout: mixing the two makes every later pass strided.
        swap = self.weights is not None and not self.weights.is_contiguous()
        left, right = (sender, receiver) if swap else (receiver, sender)
        scores = left @ right.mT if left.dim() == 3 else left.contiguous()[..., None] + right.contiguous()[:, None]
        return scores.mT if swap else scores

    def spread(self, per_row: Tensor) -> Tensor:
        return per_row.contiguous()[..., None]

    def peak(self, scores: Tensor) -> Tensor:
        return scores.amax(2)

    def total(self, shares: Tensor) -> Tensor:
        return shares.sum(2)

    def mix(self, shares: Tensor, values: Tensor) -> Tensor:
        return (values.mT @ shares.mT).mT


class Diagonal:
    """Each receiver hears the sender in the same position: self-loops."""

    weights = None

    def pair(self, receiver: Tensor, sender: Tensor) -> Tensor:
        return (receiver * sender).sum(2) if receiver.dim() == 3 else receiver + sender

    def spread(self, per_row: Tensor) -> Tensor:
        return per_row

    peak = total = spread

    def mix(self, shares: Tensor, values: Tensor) -> Tensor:
        return shares[..., None] * values


def scores_of(block: Block, message: Message) -> Tensor:
    receiver, sender, slope, dropout = message.score
    scores = block.pair(receiver.transpose(0, 1), sender.transpose(0, 1))
    return kernels.dropout(scores if slope == 1 else F.leaky_relu_(scores, slope), dropout)


class Softmax(NamedTuple):
    """A softmax so far: Σ w·exp(s − peak) in `total`, and the same sum over values in `mixed`."""

    peak: Tensor
    total: Tensor
    mixed: Tensor

    @classmethod
    def over(cls, block: Block, message: Message, dropout: float, floor: Tensor | None = None) -> Softmax:
        """One block's part. `floor` is the peak so far, of which an absent edge's gradient needs the scale."""
        scores, weights = scores_of(block, message), block.weights
        present = scores.detach()
        if weights is not None:
            present = present + (1 - weights.detach().sign()).mul_(_NOTHING)
        peak = block.peak(present)
        peak = peak if floor is None else torch.maximum(peak, floor)
        shifted = scores - block.spread(peak)
        shares = shifted.exp_() if weights is None else shifted.clamp_(max=_CAP).exp_() * weights
        mixed = block.mix(kernels.dropout(shares, dropout), message.values.transpose(0, 1))
        return cls(peak, block.total(shares), mixed)

    @classmethod
    def over_all(cls, block: Block, message: Message, dropout: float) -> Softmax:
        """A block that is its rows' whole neighbourhood.

        Finding the peak of the present edges doubles the cost of a dense block. The peak of all pairs
        serves as well, unless an absent one towers over the rest.
        """
        if isinstance(block, Dense) and block.weights is not None:
            scores = scores_of(block, message)
            peak = block.peak(scores.detach())
            shares = (scores - block.spread(peak)).exp_() * block.weights
            if ((total := block.total(shares)) > math.exp(-_CAP)).all():
                return cls(peak, total, block.mix(kernels.dropout(shares, dropout), message.values.transpose(0, 1)))
        return cls.over(block, message, dropout)

    @classmethod
    def join(cls, parts: Sequence[Softmax]) -> Softmax:
        """Parts for different rows, one after another."""
        return cls(*(torch.cat(field, dim=1) for field in zip(*parts, strict=True)))

    def add(self, block: Block, message: Message, dropout: float) -> Softmax:
        return self.merge(Softmax.over(block, message, dropout, self.peak))

    def merge(self, later: Softmax) -> Softmax:
        """With a part whose peak is at least this one's."""
        scale = (self.peak - later.peak).exp()
        total, mixed = (
            later.total.addcmul(self.total, scale),
            later.mixed.addcmul(self.mixed, scale[..., None]),
        )
        return Softmax(later.peak, total, mixed)

    def merge_at(self, rows: Tensor, later: Softmax) -> Softmax:
        """With a part that covers the given rows only."""
        merged = Softmax(*(field.index_select(1, rows) for field in self)).merge(later)
        return Softmax(*(field.index_copy(1, rows, new) for field, new in zip(self, merged, strict=True)))

    def result(self) -> Tensor:
        """[rows, heads, d]. A row that has heard nobody gets zeros."""
        return (self.mixed / (self.total + (self.total == 0))[..., None]).transpose(0, 1)

    def edge_gradients(self, rows: Tensor, message: Message, grad: Tensor) -> Tensor:
        """[rows, senders]: the gradient of extra weight on every pair, given that of `result()[rows]`.

        `message` has the receiver terms of these rows, and all senders. An edge's share exp(s)/Z
        moves the result towards its value: Σ_heads share · grad · (value − result).
        """
        here = Softmax(*(field.detach().index_select(1, rows) for field in self))
        log_total = (here.peak + here.total.log())[..., None]
        baseline = -(grad * here.result()).sum(2).T[..., None]
        grad, values = grad.transpose(0, 1), message.values.permute(1, 2, 0)
        gradients = grad.new_empty(len(rows), len(message.values))
        step = block_rows(len(grad) * len(message.values), grad.device)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            some = Message(message.score._replace(receiver=message.score.receiver[part]), message.values)
            shares = scores_of(Dense(), some).sub_(log_total[:, part]).clamp_(-_CAP, _CAP).exp_()
            torch.sum(shares.mul_(torch.baddbmm(baseline[:, part], grad[:, part], values)), 0, out=gradients[part])
        return gradients
