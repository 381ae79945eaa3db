"""Hungarian matching."""

from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def match(costs: Tensor, counts: list[int]) -> Tensor:
    """Give each object its own query at the least total cost, in every stage and image.

    Args:
        costs: [S, N, M], for the M objects of all images, each against its own image's queries.
        counts: how many of the objects each image has.

    Returns:
        [4, S, pairs]: each pair's stage, image, query, and object among the M.
    """
    # The step's one transfer. A non-finite output is matched anyhow: its loss reports it.
    host = costs.nan_to_num(0.0, 0.0, 0.0).cpu().numpy()
    starts = np.cumsum([0, *counts])
    stages = []
    for stage, cost in enumerate(host):
        pairs = []
        for image, (start, end) in enumerate(pairwise(starts)):
            queries, objects = linear_sum_assignment(cost[:, start:end])
            pairs.append(np.stack(np.broadcast_arrays(stage, image, queries, objects + start)))
        stages.append(np.concatenate(pairs, 1))
    return torch.from_numpy(np.stack(stages, 1)).to(costs.device, non_blocking=True)
