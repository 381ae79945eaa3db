"""DETR's augmentation, which AdaMixer's longer recipes use too."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

crop_and_scale = [
    L(T.RandomFlip)(prob=0.5),
    L(T.RandomApply)(
        tfm_or_aug=L(T.AugmentationList)(
            augs=[
                L(T.ResizeShortestEdge)(short_edge_length=[400, 500, 600], sample_style="choice"),
                L(T.RandomCrop)(crop_type="absolute_range", crop_size=[384, 600]),
            ]
        ),
        prob=0.5,
    ),
    L(T.ResizeShortestEdge)(
        short_edge_length=list(range(480, 801, 32)), max_size=1333, sample_style="choice"
    ),
]
