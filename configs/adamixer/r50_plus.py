"""`r18_quick`'s ideas at full size, for a GPU. It has not been trained on COCO."""

from ..common.defaults import data, lr_multiplier, optimizer, test, train
from ..common.proposed import model

model.decoder.update(stages=4, in_points=36, out_points=64)

# The backbone keeps the paper's rate, and the new layers take more.
train.update(base_lr=2e-4, ema_decay=0.999)
train.lr_factors = dict(backbone=0.125, decoder=0.5, generator=0.25)
