"""The optimiser's parameter groups, and the moving average of the weights."""

import math
import re
from collections import defaultdict
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ..config import build
from ..errors import UserError
from ..modeling.detector import PARTS


def build_optimizer(cfg: DictConfig, model: nn.Module) -> torch.optim.Optimizer:
    """Each group has an `lr_factor`; the trainer sets the rates themselves at every step."""
    factors = dict(cfg.train.lr_factors)
    modules = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    if unknown := factors.keys() - modules - set(PARTS):
        raise UserError(
            f"train.lr_factors has {min(unknown)!r}, but no module has that name. "
            f"The parts are {', '.join(PARTS)}."
        )
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            factor = math.prod(factors.get(part, 1.0) for part in name.split(".")[:-1])
            decays = not any(re.search(pattern, name) for pattern in cfg.train.no_decay)
            groups[factor, decays].append(parameter)
    if not groups:
        raise UserError("model.frozen leaves nothing to train.")
    params = [
        {"params": parameters, "lr_factor": factor, **({} if decays else {"weight_decay": 0.0})}
        for (factor, decays), parameters in groups.items()
    ]
    return build(cfg.optimizer, params=params, lr=0.0)


def build_average(model: nn.Module, decay: float) -> AveragedModel:
    def update(averages: Any, weights: Any, count: Tensor | int) -> None:
        # A short memory at first, or a short run's average would be mostly its initial weights.
        ramped = min(decay, (1 + int(count)) / (10 + int(count)))
        get_ema_multi_avg_fn(ramped)(averages, weights, count)

    return AveragedModel(model, multi_avg_fn=update)
