"""Table 5: ResNet-101."""

from .r50_3x import data, lr_multiplier, model, optimizer, test, train

model.backbone.name = "resnet101.tv_in1k"
