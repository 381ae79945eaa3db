"""Plain DETR, from its authors' COCO weights: ready to predict, or to fine-tune."""

from adamixer.config import unless_set

from ..common.augmentations import crop_and_scale
from ..common.defaults import data, lr_multiplier, optimizer, test, train
from ..common.detr import model

data.augmentations = crop_and_scale
train.init_checkpoint = "facebook/detr-resnet-50"
train.update(epochs=unless_set(50), base_lr=1e-4, warmup_steps=0, clip_norm=0.1)
train.lr_factors = dict(backbone=0.1, two_pass=1.0)
lr_multiplier.update(values=[1.0, 0.1], milestones=[4, 5])
