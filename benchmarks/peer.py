"""Detectron2's Faster R-CNN on our backbone and trainer.

So it gets the same fused convolutions, loader, augmentation, optimiser, schedule and precision.
"""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, Backbone, GeneralizedRCNN, StandardROIHeads
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers
from detectron2.structures import ImageList

from adamixer.modeling import Detector


class Passed(Backbone):
    """Hands FPN the maps that are already computed."""

    def __init__(self, shapes: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.shapes = shapes

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.shapes

    def forward(self, maps: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return maps


class FasterRCNN(Detector):
    """`queries.count` is the number of proposals, and `regions` how many of them train."""

    size_divisibility = 32

    def __init__(
        self,
        *,
        backbone,
        classification,
        queries: dict,
        dim: int,
        hidden: int,
        regions: int,
        anchor_strides: list[float],
        box_loss: str,
        box_weight: float,
    ) -> None:
        shapes, classes = backbone.output_shape(), classification.num_classes
        strides = [shape.stride for shape in shapes.values()]
        neck = FPN(Passed(shapes), list(shapes), dim)
        levels = list(neck.output_shape())
        sizes = [[stride * factor for factor in anchor_strides] for stride in strides]
        rpn = RPN(
            in_features=levels,
            head=StandardRPNHead(in_channels=dim, num_anchors=3 * len(anchor_strides)),
            anchor_generator=DefaultAnchorGenerator(
                sizes=sizes, aspect_ratios=[0.5, 1.0, 2.0], strides=strides, offset=0.0
            ),
            anchor_matcher=Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True),
            box2box_transform=Box2BoxTransform(weights=(1, 1, 1, 1)),
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_topk=(queries["count"], 1000),
            post_nms_topk=(queries["count"], 1000),
        )
        pooled = ShapeSpec(channels=dim, height=7, width=7)
        heads = StandardROIHeads(
            num_classes=classes,
            batch_size_per_image=regions,
            positive_fraction=0.25,
            proposal_matcher=Matcher([0.5], [0, 1]),
            box_in_features=levels,
            box_pooler=ROIPooler(7, [1 / stride for stride in strides], 0, "ROIAlignV2"),
            box_head=FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[hidden, hidden]),
            box_predictor=FastRCNNOutputLayers(
                ShapeSpec(channels=hidden),
                box2box_transform=Box2BoxTransform(weights=(10, 10, 5, 5)),
                num_classes=classes,
                test_score_thresh=0.001,
                box_reg_loss_type=box_loss,
                loss_weight={"loss_box_reg": box_weight},
            ),
        )
        super().__init__(
            backbone=backbone,
            neck=neck,
            queries=rpn,
            decoder=heads,
            classification=classification,
            objective=None,
        )
        # Boxes are decoded, and regions pooled, in fp32, as Detectron2 does on a GPU.
        rpn.rpn_head.register_forward_hook(lambda _, __, out: [[x.float() for x in o] for o in out])
        heads.box_predictor.register_forward_hook(lambda _, __, out: [x.float() for x in out])
        heads.box_pooler.register_forward_pre_hook(
            lambda _, given: ([x.float().contiguous() for x in given[0]], given[1])
        )

    def forward(self, inputs, counts=None, encode=None):
        pixels, _ = self.batch(inputs)
        images = ImageList(pixels, [tuple(x["image"].shape[1:]) for x in inputs])
        features = self.neck(self.backbone(pixels))
        targets = [x["instances"].to(self.device) for x in inputs] if self.training else None
        proposals, rpn_losses = self.queries(images, features, targets)
        found, losses = self.decoder(images, features, proposals, targets)
        if self.training:
            return {**rpn_losses, **losses}
        return GeneralizedRCNN._postprocess(found, inputs, images.image_sizes)
