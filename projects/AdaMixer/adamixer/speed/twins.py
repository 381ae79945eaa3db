"""Copies of a detector's modules, around the same parameters, with faster layers swapped in."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from torch import nn

from ..modeling import DetailedViT, Detector, TimmBackbone
from .layers import ConstantLinear, FusedConv, LeanLinear
from .memory import reuse_freed_memory
from .resnet import fuse_resnet
from .vit import fuse_vit


def _twin(model: Detector, compile: bool) -> Detector:
    if model.device.type == "cpu":
        reuse_freed_memory()
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    twin = copy.deepcopy(model, shared)
    if compile:
        twin.decoder.compile(dynamic=True)
    return twin


def _swap(part: nn.Module, kind: type, faster: Callable[[Any], nn.Module]) -> None:
    for parent in list(part.modules()):
        for name, layer in parent.named_children():
            # Not subclasses: attention's output layer is one, and attention reads its weights.
            if type(layer) is kind:
                setattr(parent, name, faster(layer))


def _fuse_backbone(backbone: nn.Module, inference: bool) -> None:
    for part in list(backbone.modules()):
        if isinstance(part, TimmBackbone) and (inference or part.batch_norm != "train"):
            fuse_resnet(part.body, inference)
        elif isinstance(part, DetailedViT) and inference:
            fuse_vit(part.body)


def constant_backbone(backbone: nn.Module) -> nn.Module:
    """Rewrite a backbone in place, as `for_inference` does its copy."""
    reuse_freed_memory()
    _fuse_backbone(backbone, inference=True)
    return backbone


def for_training(model: Detector, compile: bool = False) -> Detector:
    """Training this trains `model`. Its frozen weights must not change after its first pass."""
    twin = _twin(model, compile)
    _fuse_backbone(twin.backbone, inference="backbone" in model.frozen)
    _swap(twin.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=False))
    if not compile:
        _swap(twin.decoder, nn.Linear, lambda old: LeanLinear(old) if LeanLinear.fits(old) else old)
    return twin.train()


def for_inference(model: Detector, compile: bool = False) -> Detector:
    """Run it without gradients, at one precision, and make another when the weights change."""
    twin = _twin(model, compile)
    _fuse_backbone(twin.backbone, inference=True)
    _swap(twin.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=True))
    _swap(twin.neck, nn.Linear, ConstantLinear)
    if not compile:
        _swap(twin.decoder, nn.Linear, ConstantLinear)
    return twin.eval()
