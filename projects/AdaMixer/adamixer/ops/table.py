"""Weighted sums of a table's rows, with one gradient for the table however often it is read."""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Reads = dict[int, list[tuple[Tensor, Tensor, Tensor]]]  # index, weights, gradient; by backward pass


def _sum_rows(table: Tensor, index: Tensor, weights: Tensor, width: int) -> Tensor:
    return F.embedding_bag(index, table.reshape(-1, width), per_sample_weights=weights, mode="sum")


class TableReader:
    """Left to itself, autograd would fill and add up a full-size gradient for every stage."""

    def __init__(self, table: Tensor) -> None:
        self.table = table
        self.link: Tensor | None = None
        if table.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling():
            self.reads: Reads = defaultdict(list)
            self.link = _AllReads.apply(table, self.reads)

    def __call__(self, index: Tensor, weights: Tensor, width: int) -> Tensor:
        """[R, K] each, for the table seen as rows of `width` -> [R, width]."""
        if self.link is None:
            return _sum_rows(self.table, index, weights, width)
        values = _sum_rows(self.table.detach(), index, weights, width) + self.link
        reads, read = self.reads, (index, weights.detach())
        values.register_hook(lambda grad: reads[_backward_pass()].append((*read, grad)))
        return values


def _backward_pass() -> int:
    return torch._C._current_graph_task_id()


class _AllReads(torch.autograd.Function):
    """A zero that is added to every read, so that its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, reads: Reads) -> Tensor:
        ctx.shape, ctx.reads = table.shape, reads
        return table.new_zeros(())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        index, weights, gradient = map(torch.cat, zip(*ctx.reads.pop(_backward_pass())))
        bags = torch.arange(len(index), device=index.device)
        sizes = torch.full_like(bags, index.shape[1])
        # embedding_bag's own backward, called directly so that the table is freed by now.
        rows = torch.ops.aten._embedding_bag_dense_backward(
            gradient,
            index.flatten(),
            offset2bag=bags[:, None].expand_as(index).flatten(),
            bag_size=sizes,
            maximum_indices=sizes,  # unused in a sum
            num_weights=ctx.shape.numel() // gradient.shape[1],
            scale_grad_by_freq=False,
            mode=0,
            per_sample_weights=weights.flatten(),
        )
        return rows.view(ctx.shape), None
