"""Fused sparse products. Neither ever holds a row of features per edge."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.graph import Csr

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")


def spmm(pattern: Csr, weights: Tensor | None, x: Tensor) -> Tensor:
    """The sparse matrix with these entries (or ones), times `x`."""
    return _Spmm.apply(pattern, 1, weights, x)


def spmm_heads(pattern: Csr, weights: Tensor, x: Tensor) -> Tensor:
    """`spmm` per head: [heads, entries] and [heads, columns, d] give [heads, rows, d]."""
    heads = len(x)
    return _Spmm.apply(pattern, heads, weights.flatten(), x.flatten(0, 1)).unflatten(0, (heads, -1))


def sddmm_heads(pattern: Csr, left: Tensor, right: Tensor) -> Tensor:
    """Dot products at the entries: [heads, rows, d] and [heads, columns, d] give [heads, entries]."""
    heads = len(left)
    return _Sddmm.apply(pattern, heads, left.flatten(0, 1), right.flatten(0, 1)).unflatten(0, (heads, -1))


def tap(value: Tensor, probe: Tensor, pullback: Callable[[Tensor], Tensor]) -> Tensor:
    """`value` unchanged, as if it also depended on `probe` with the given vector-Jacobian product."""
    return _Tap.apply(value, probe, pullback)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Three times as fast on a CPU as torch's, whose Bernoulli sampler dominates training."""
    return x * torch.rand_like(x).ge_(rate).div_(1 - rate) if rate else x


def _product(pattern: Csr, heads: int, weights: Tensor | None, x: Tensor) -> Tensor:
    pattern = pattern.stacked(heads)
    if len(pattern.col) == 0:
        return x.new_zeros(pattern.height, x.shape[1])
    weights = None if weights is None else weights.detach().contiguous()
    # Detached inputs keep embedding_bag off the slow path that prepares for its own backward.
    return F.embedding_bag(
        pattern.col,
        x.detach().contiguous(),
        pattern.ptr,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )


def _transposed_product(pattern: Csr, heads: int, weights: Tensor | None, x: Tensor) -> Tensor:
    transposed, order = pattern.transposed
    if weights is pattern.values:
        weights = transposed.values
    elif weights is not None:
        weights = weights.reshape(heads, len(order)).gather(1, order.expand(heads, -1)).flatten()
    return _product(transposed, heads, weights, x)


def _sampled_dots(pattern: Csr, heads: int, left: Tensor, right: Tensor) -> Tensor:
    pattern = pattern.stacked(heads)
    zeros, shape = left.new_zeros(len(pattern.col)), (pattern.height, pattern.width)
    if len(zeros) == 0:
        return zeros
    mask = torch.sparse_csr_tensor(pattern.ptr, pattern.col, zeros, shape, device=left.device)
    return torch.sparse.sampled_addmm(mask, left.contiguous(), right.contiguous().T, beta=0).values().clone()


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Csr, heads: int, weights: Tensor | None, x: Tensor) -> Tensor:
        ctx.layout = pattern, heads
        ctx.save_for_backward(weights, x)
        return _product(pattern, heads, weights, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (pattern, heads), (weights, x) = ctx.layout, ctx.saved_tensors
        to_weights = _sampled_dots(pattern, heads, grad, x) if ctx.needs_input_grad[2] else None
        to_x = _transposed_product(pattern, heads, weights, grad) if ctx.needs_input_grad[3] else None
        return None, None, to_weights, to_x


class _Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Csr, heads: int, left: Tensor, right: Tensor) -> Tensor:
        ctx.layout = pattern, heads
        ctx.save_for_backward(left, right)
        return _sampled_dots(pattern, heads, left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (pattern, heads), (left, right) = ctx.layout, ctx.saved_tensors
        to_left = _product(pattern, heads, grad, right) if ctx.needs_input_grad[2] else None
        to_right = _transposed_product(pattern, heads, grad, left) if ctx.needs_input_grad[3] else None
        return None, None, to_left, to_right


class _Tap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, probe: Tensor, pullback: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.pullback = pullback
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, ctx.pullback(grad), None
