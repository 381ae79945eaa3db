"""Copies of a detector's modules, around the same parameters, with faster layers swapped in."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from torch import nn

from ..modeling import Detector
from .layers import ConstantLinear, FusedConv, LeanLinear
from .memory import reuse_freed_memory
from .resnet import fuse_resnet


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


def for_training(model: Detector, compile: bool = False) -> Detector:
    """Training this trains `model`. Its frozen weights must not change after its first pass."""
    twin = _twin(model, compile)
    if model.backbone.batch_norm != "train":
        fuse_resnet(twin.backbone.body, inference=False)
    _swap(twin.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=False))
    if not compile:
        _swap(twin.decoder, nn.Linear, lambda old: LeanLinear(old) if LeanLinear.fits(old) else old)
    return twin.train()


def for_inference(model: Detector, compile: bool = False) -> Detector:
    """Run it without gradients, at one precision, and make another when the weights change."""
    twin = _twin(model, compile)
    fuse_resnet(twin.backbone.body, inference=True)
    _swap(twin.neck, nn.Conv2d, lambda conv: FusedConv(conv, None, relu=False, constant=True))
    _swap(twin.neck, nn.Linear, ConstantLinear)
    if not compile:
        _swap(twin.decoder, nn.Linear, ConstantLinear)
    return twin.eval()
