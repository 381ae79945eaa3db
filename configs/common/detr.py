"""DETR with ResNet-50."""

from detectron2.config import LazyCall as L

from adamixer.modeling import (
    DetrDecoder,
    DetrEncoder,
    LearnedQueries,
    TimmBackbone,
    TwoPassDETR,
    output_shape,
)
from adamixer.objectives import SetLoss, SoftmaxWithBackground

model = L(TwoPassDETR)(
    backbone=L(TimmBackbone)(
        name="resnet50.tv_in1k",
        weights="${train.backbone_weights}",
        levels=1,
        freeze_stem=True,
        batch_norm="frozen",
        options={},
    ),
    neck=L(DetrEncoder)(
        input_shape=L(output_shape)(backbone="${model.backbone}"),
        dim="${model.decoder.dim}",
        layers=6,
        heads=8,
        hidden=2048,
        dropout=0.1,
    ),
    queries=L(LearnedQueries)(count=100, dim="${model.decoder.dim}", normalize=False),
    decoder=L(DetrDecoder)(
        classification="${model.classification}",
        dim=256,
        layers=6,
        heads=8,
        hidden=2048,
        dropout=0.1,
    ),
    # The number of classes follows the data, or the checkpoint.
    classification=L(SoftmaxWithBackground)(num_classes=80, background_weight=0.1),
    objective=L(SetLoss)(
        classification="${model.classification}",
        class_weight=1.0,
        l1_weight=5.0,
        giou_weight=2.0,
        l1_format="cxcywh",
        auxiliary=True,
    ),
    two_pass=None,
    pixel_mean=None,  # the backbone's own
    pixel_std=None,
    frozen=[],
)
