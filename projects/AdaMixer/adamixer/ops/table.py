"""Weighted sums of a table's rows, with one gradient for the table however often it is read."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csc_array
from torch import Tensor

Reads = dict[int, list[tuple[Tensor, Tensor, Tensor]]]  # index, weights, gradient; by backward pass


def _sum_rows(table: Tensor, index: Tensor, weights: Tensor, width: int) -> Tensor:
    return F.embedding_bag(index, table.reshape(-1, width), per_sample_weights=weights, mode="sum")


class TableReader:
    """On a CPU it is slow to fill and add up a full-size gradient for every stage."""

    def __init__(self, table: Tensor) -> None:
        self.table = table
        self.link: Tensor | None = None
        trains = table.requires_grad and torch.is_grad_enabled()
        if trains and table.device.type == "cpu" and not torch.compiler.is_compiling():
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
        # A sparse product needs no sorting, which is most of embedding_bag's own backward.
        starts = np.arange(0, index.numel() + 1, index.shape[1], dtype=index.numpy().dtype)
        shape = ctx.shape.numel() // gradient.shape[1], len(index)
        matrix = csc_array((weights.flatten().numpy(), index.flatten().numpy(), starts), shape)
        return torch.from_numpy(matrix @ gradient.numpy()).view(ctx.shape), None
