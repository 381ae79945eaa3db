"""Table 5: ResNeXt-101 32x4d with deformable convolutions in C3-C5."""

from .r50_3x import data, lr_multiplier, model, optimizer, test, train

model.backbone.name = "resnext101_32x4d.gluon_in1k"
model.backbone.deformable = ["layer2", "layer3", "layer4"]
