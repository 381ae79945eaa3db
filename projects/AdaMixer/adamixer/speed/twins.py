"""Copies of a detector's modules, around the same parameters, with faster layers swapped in."""

import copy
import itertools

from torch import nn

from ..modeling import Detector
from .layers import ConstantLinear, FusedConv
from .memory import reuse_freed_memory
from .resnet import fuse_resnet


def _twin(model: Detector) -> Detector:
    if model.device.type == "cpu":
        reuse_freed_memory()
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared)


def for_training(model: Detector, compile: bool = False) -> Detector:
    """Training this trains `model`. Its frozen weights must not change after its first pass."""
    twin = _twin(model)
    if model.backbone.batch_norm != "train":
        fuse_resnet(twin.backbone.body, inference=False)
    if compile:
        twin.decoder.compile(dynamic=True)
    return twin.train()


def for_inference(model: Detector, compile: bool = False) -> Detector:
    """Run it without gradients, at one precision, and make another when the weights change."""
    twin = _twin(model)
    fuse_resnet(twin.backbone.body, inference=True)
    if compile:
        twin.decoder.compile(dynamic=True)
    for part in [twin.neck] if compile else [twin.neck, twin.decoder]:
        for parent in list(part.modules()):
            for name, layer in parent.named_children():
                # Attention reads its output layer's weights itself; that layer is a subclass.
                if type(layer) is nn.Linear:
                    setattr(parent, name, ConstantLinear(layer))
                elif type(layer) is nn.Conv2d:
                    setattr(parent, name, FusedConv(layer, None, relu=False, constant=True))
    return twin.eval()
