"""A predictor for paths, PIL images and arrays, which runs them in batches."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar, overload

import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image

from ..assembly import PathLike, config_and_weights, trained_model
from ..checkpoints import DEFAULT_THRESHOLD
from ..config.overrides import overridden
from ..data.images import as_rgb, read_image
from ..devices import choose_device
from ..errors import UserError
from .default_predictor import class_metadata
from .pipeline import Inference

DEFAULT_CONFIG = "detr/r50"

Source = str | os.PathLike | Image.Image | np.ndarray
Key = TypeVar("Key")


class Predictor:
    """Gives `Instances` on the CPU, best first, in each upright image's pixels.

    Arrays are RGB [H, W, 3], where `DefaultPredictor` takes BGR. Grey and RGBA work too.

    Args:
        config, weights, overrides: as for `predictor_config`. With neither a config nor weights,
            DETR's COCO model.
        threshold: the least score. By default, the one in the checkpoint, or else 0.5.
        batch_size: by default, 8 on a GPU and 1 on a CPU.
    """

    def __init__(
        self,
        config: PathLike | None = None,
        weights: PathLike | None = None,
        overrides: Sequence[str] = (),
        *,
        threshold: float | None = None,
        batch_size: int | None = None,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold is a score from 0 to 1, not {threshold}.")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size is at least 1, not {batch_size}.")
        if config is None and weights is None:
            config = DEFAULT_CONFIG
        cfg, checkpoint = config_and_weights(config, weights, overrides)
        if threshold is None:
            asked = "test.score_threshold" in overridden(overrides)
            threshold = cfg.test.score_threshold if asked else checkpoint.threshold
        cfg.test.score_threshold = DEFAULT_THRESHOLD if threshold is None else float(threshold)

        device = choose_device(cfg.train.device)
        self.model = Inference(trained_model(cfg, checkpoint).to(device), **cfg.test)
        self.batch_size = batch_size or (1 if device.type == "cpu" else 8)
        self.weights = checkpoint.source
        self.metadata = class_metadata(cfg, checkpoint)
        self.class_names: list[str] = self.metadata.thing_classes
        self.category_ids: list[int] = list(self.metadata.thing_dataset_id_to_contiguous_id)

    @property
    def threshold(self) -> float:
        return self.model.score_threshold

    @overload
    def __call__(self, images: Source) -> Instances: ...
    @overload
    def __call__(self, images: Iterable[Source]) -> list[Instances]: ...
    def __call__(self, images: Source | Iterable[Source]) -> Instances | list[Instances]:
        """One image's detections, or a list of them for a list or any other iterable."""
        if isinstance(images, Source) or not isinstance(images, Iterable):
            return self([images])[0]
        return [found for _, _, found in self.stream(enumerate(images))]

    def stream(
        self, images: Iterable[tuple[Key, Source]]
    ) -> Iterator[tuple[Key, np.ndarray, Instances]]:
        """(key, image) -> (key, RGB pixels, detections), in order, a batch in memory at a time."""
        loaded = ((key, self.read(image)) for key, image in images)
        while batch := list(islice(loaded, self.batch_size)):
            keys, pixels = zip(*batch)
            yield from zip(keys, pixels, self._detect(pixels))

    def read(self, image: Source) -> np.ndarray:
        """Upright uint8 RGB [H, W, 3], or a `UserError` if the model cannot take the image."""
        if isinstance(image, str | os.PathLike):
            name, pixels = os.fspath(image), read_image({"file_name": image})
        else:  # copied, because a camera's reader may fill one buffer again before its batch runs
            name, pixels = "The image", as_rgb(image)
        if 0 in self.model.resized_shape(pixels):
            height, width = pixels.shape[:2]
            raise UserError(f"{name}: {width}x{height} pixels is too thin to resize")
        return pixels

    def _detect(self, images: Sequence[np.ndarray]) -> list[Instances]:
        # Padding changes detections, so only images of one shape share a pass.
        by_shape: dict[torch.Size, dict[int, dict[str, Any]]] = defaultdict(dict)
        for index, x in enumerate(map(self.model.prepare, images)):
            by_shape[x["image"].shape][index] = x
        outputs: dict[int, dict[str, Instances]] = {}
        for inputs in by_shape.values():
            outputs.update(zip(inputs, self.model(list(inputs.values()))))
        return [outputs[index]["instances"].to("cpu") for index in range(len(images))]
