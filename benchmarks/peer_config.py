"""`r18_quick`'s recipe, with Faster R-CNN as the model."""

from detectron2.config import LazyCall as L
from peer import FasterRCNN

from adamixer import get_config

cfg = get_config("adamixer/r18_quick")
cfg.train.lr_factors = {"backbone": 0.07}
cfg.train.base_lr = 3e-3
cfg.model = L(FasterRCNN)(
    backbone=cfg.model.backbone,
    classification=cfg.model.classification,  # only holds the number of classes
    queries={"count": 150},
    dim=128,
    hidden=512,
    regions=64,
    anchor_strides=[4.0],
    box_loss="giou",
    box_weight=5.0,
)
