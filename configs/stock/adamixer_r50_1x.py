"""`adamixer/r50_1x`, for Detectron2's own `tools/lazyconfig_train_net.py`."""

from ..common.adamixer import model
from ..common.stock import dataloader, lr_multiplier, optimizer, train
