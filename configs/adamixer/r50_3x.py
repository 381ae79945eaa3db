"""Table 5: ResNet-50, 300 queries, 36 epochs, crops and many scales."""

from adamixer.config import unless_set

from ..common.augmentations import crop_and_scale
from .r50_q300_1x import data, lr_multiplier, model, optimizer, test, train

data.augmentations = crop_and_scale
train.epochs = unless_set(36)
lr_multiplier.milestones = [24, 33, 36]
