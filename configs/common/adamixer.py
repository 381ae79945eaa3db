"""AdaMixer with ResNet-50 and 100 queries (the paper's Table 2)."""

from detectron2.config import LazyCall as L

from adamixer.modeling import (
    AdaMixer,
    AdaMixerDecoder,
    ChannelMapper,
    LearnedQueries,
    TimmBackbone,
    output_shape,
)
from adamixer.objectives import SetLoss, SigmoidFocal

model = L(AdaMixer)(
    backbone=L(TimmBackbone)(
        name="resnet50.tv_in1k",
        weights="${train.backbone_weights}",
        levels=4,
        freeze_stem=True,
        batch_norm="frozen_statistics",
        deformable=[],
        output_norm=False,
        options={},
    ),
    neck=L(ChannelMapper)(
        input_shape=L(output_shape)(backbone="${model.backbone}"),
        dim="${model.decoder.dim}",
        pyramid="none",
        groups=32,
    ),
    queries=L(LearnedQueries)(count=100, dim="${model.decoder.dim}", normalize=True),
    decoder=L(AdaMixerDecoder)(
        classification="${model.classification}",
        dim=256,
        stages=6,
        shared=False,
        correcting=False,
        heads=8,
        hidden=2048,
        groups=4,
        in_points=32,
        out_points=128,
        reach=1.0,
        depth=-1.0,
        mixing=["channel", "spatial"],
        adaptive_sampling=True,
        adaptive_mixing=True,
        sinusoid=True,
        iof=True,
        sampler="gathered",
    ),
    # The number of classes follows the data, or the checkpoint.
    classification=L(SigmoidFocal)(num_classes=80, alpha=0.25, gamma=2.0),
    objective=L(SetLoss)(
        classification="${model.classification}",
        class_weight=2.0,
        l1_weight=5.0,
        giou_weight=2.0,
        l1_format="xyxy",
        auxiliary=True,
    ),
    two_pass=None,
    pixel_mean=None,  # the backbone's own
    pixel_std=None,
    frozen=[],
)
