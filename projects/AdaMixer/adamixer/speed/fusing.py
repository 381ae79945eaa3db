"""Swapping a readable model's layers for faster equals. No other module does this."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from torch import nn

from ..modeling import DetailedViT, Detector, TimmBackbone
from .layers import ConstantLinear, FusedConv, LeanLinear
from .resnet import fuse_resnet
from .vit import fuse_vit


def sharing_weights(model: Detector) -> Detector:
    """A copy of the modules around the same parameters, to fuse while `model` stays as it is."""
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared)


def fuse_for_inference(model: Detector, compile: bool = False) -> Detector:
    """In place, and for good: the weights become constants, and fused layers lose their names."""
    fuse_backbone(model.backbone, constant=True)
    _swap(model.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=True))
    _swap(model.neck, nn.Linear, ConstantLinear)
    if compile:
        model.decoder.compile(dynamic=True)
    else:
        _swap(model.decoder, nn.Linear, ConstantLinear)
    model.constant = True
    return model.eval()


def fuse_for_training(model: Detector, compile: bool = False) -> Detector:
    """In place. Frozen weights become constants at the first pass."""
    fuse_backbone(model.backbone, constant="backbone" in model.frozen)
    _swap(model.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=False))
    if compile:
        model.decoder.compile(dynamic=True)
    else:
        _swap(
            model.decoder, nn.Linear, lambda old: LeanLinear(old) if LeanLinear.fits(old) else old
        )
    return model.train()


def fuse_backbone(backbone: nn.Module, constant: bool) -> None:
    for part in list(backbone.modules()):
        if isinstance(part, TimmBackbone) and (constant or part.batch_norm != "train"):
            fuse_resnet(part.body, constant)
        elif isinstance(part, DetailedViT) and constant:
            fuse_vit(part.body)


def _swap(part: nn.Module, kind: type, faster: Callable[[Any], nn.Module]) -> None:
    for parent in list(part.modules()):
        for name, layer in parent.named_children():
            # Not subclasses: attention's output layer is one, and attention reads its weights.
            if type(layer) is kind and getattr(layer, "padding_mode", "zeros") == "zeros":
                setattr(parent, name, faster(layer))
