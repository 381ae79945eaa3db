"""An on-disk cache for the outputs of a frozen backbone, or backbone and neck."""

import functools
import hashlib
import json
import logging
from pathlib import Path

import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from detectron2.data import transforms
from omegaconf import DictConfig
from torch import Tensor

from ..config import build, plain
from ..data.mapper import resizes_to_one_size
from ..errors import UserError
from ..files import replacing
from ..modeling import Detector
from ..modeling.detector import Inputs
from ..structures import Features

logger = logging.getLogger(__name__)


class FeatureCache:
    """Stands in for a model's backbone and neck in training.

    An entry is named by a hash of the frozen parts' weights and settings and of the augmented
    image's pixels, so it is never read for anything else. Images are encoded alone, unpadded.
    """

    def __init__(self, cfg: DictConfig, model: Detector, precision: str) -> None:
        if "backbone" not in model.frozen:
            raise UserError("data.cache needs model.frozen=[backbone], or [backbone,neck].")
        if not all(map(_has_few_outcomes, build(cfg.data.augmentations))):
            raise UserError(
                "data.cache would fill the disk with random crops and scales. Keep only flips and "
                "one size. In DETR's configs: data.augmentations.1.prob=0 "
                "data.augmentations.2.short_edge_length=[800]"
            )
        self.model = model
        self.with_neck = "neck" in model.frozen
        self.parts = ["backbone", "neck"] if self.with_neck else ["backbone"]
        self.root = Path(cfg.data.cache)
        self.settings = [plain(cfg.model[part]) for part in self.parts]
        self.settings += [model.size_divisibility, precision, timm.__version__]

    @functools.cached_property
    def folder(self) -> Path:
        """Found at the first step, when a resumed run's weights are in place too."""
        tensors = [self.model.pixel_mean, self.model.pixel_std]
        for part in self.parts:
            tensors += getattr(self.model, part).state_dict().values()
        folder = self.root / _digest(self.settings, tensors)
        logger.info(f"Outputs of the {' and '.join(self.parts)} are cached in {folder}.")
        return folder

    def __call__(self, inputs: Inputs) -> Features:
        entries = [self._entry(x["image"]) for x in inputs]
        device, strides = self.model.device, entries[0]["strides"].tolist()
        maps = [_stack([e[f"map{i}"] for e in entries], 0).to(device) for i in range(len(strides))]
        sizes = torch.cat([entry["sizes"] for entry in entries]).to(device)
        padding = _stack([entry["padding"] for entry in entries], True).to(device)
        features = Features(maps, strides, sizes, padding)
        return features if self.with_neck else self.model.neck(features)

    def _entry(self, image: Tensor) -> dict[str, Tensor]:
        path = self.folder / f"{_digest([], [image])}.safetensors"
        try:
            return safetensors.torch.load_file(path)
        except (FileNotFoundError, safetensors.SafetensorError):
            pass  # not made yet, or damaged
        with torch.no_grad():
            features = self.model.extract(*self.model.batch([{"image": image}]))
            if self.with_neck:
                features = self.model.neck(features)
        entry = {f"map{i}": level for i, level in enumerate(features.maps)}
        entry.update(sizes=features.sizes, padding=features.padding)
        entry = {name: tensor.cpu().contiguous() for name, tensor in entry.items()}
        entry["strides"] = torch.tensor(features.strides)
        with replacing(path) as file:
            file.write(safetensors.torch.save(entry))
        return entry


def _has_few_outcomes(augmentation: transforms.Augmentation) -> bool:
    if isinstance(augmentation, transforms.RandomApply):
        return augmentation.prob == 0
    flips_or_stretches = isinstance(augmentation, transforms.RandomFlip | transforms.Resize)
    return flips_or_stretches or resizes_to_one_size(augmentation)


def _digest(settings: list, tensors: list[Tensor]) -> str:
    digest = hashlib.sha256(json.dumps([settings, [tensor.shape for tensor in tensors]]).encode())
    for tensor in tensors:
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


def _stack(tensors: list[Tensor], fill: float) -> Tensor:
    """[1, ..., H, W] each, padded at the right and bottom -> [B, ..., H, W]."""
    height, width = (max(tensor.shape[axis] for tensor in tensors) for axis in (-2, -1))
    pads = [(0, width - t.shape[-1], 0, height - t.shape[-2]) for t in tensors]
    return torch.cat([F.pad(tensor, pad, value=fill) for tensor, pad in zip(tensors, pads)])
