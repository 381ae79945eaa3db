"""From a dataset record to a model's training input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import detection_utils, transforms
from detectron2.structures import Boxes, BoxMode, Instances

from . import read_image

REMEMBERED_BYTES = 2**30  # in each loading process


class Mapper:
    """Not Detectron2's `DatasetMapper`, which hides the boxes from augmentations, turns 16-bit
    images white and always applies EXIF.

    Decoding a large photo takes longer than a small model's step. So where the first augmentation
    resizes to one size, its results stay in memory, as far as they fit.
    """

    def __init__(self, augmentations: Sequence[transforms.Augmentation]) -> None:
        steps = list(augmentations)
        self.resize = steps.pop(0) if steps and resizes_to_one_size(steps[0]) else None
        self.augment = transforms.AugmentationList(steps)
        self.remembered: dict[Any, tuple[np.ndarray, transforms.Transform]] = {}
        self.room = REMEMBERED_BYTES

    def _read(self, record: dict[str, Any]) -> tuple[np.ndarray, transforms.Transform]:
        if self.resize is None:
            return read_image(record), transforms.NoOpTransform()
        key = record["file_name"], record.get("ignore_exif")
        image, transform = self.remembered.get(key, (None, None))
        if image is None:
            image = read_image(record)
            transform = self.resize.get_transform(image)
            image = transform.apply_image(image)
            if image.nbytes <= self.room:
                self.room -= image.nbytes
                self.remembered[key] = image, transform
        return image.copy(), transform  # an augmentation may write to it

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        image, resizing = self._read(record)
        objects = [each for each in record["annotations"] if not each.get("iscrowd")]
        xyxy = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYXY_ABS) for o in objects]
        resized = resizing.apply_box(np.array(xyxy, float).reshape(-1, 4))
        sample = transforms.AugInput(image, boxes=resized)
        self.augment(sample)

        size = sample.image.shape[:2]
        boxes = Boxes(torch.tensor(sample.boxes))
        boxes.clip(size)
        classes = torch.tensor([each["category_id"] for each in objects], dtype=torch.int64)
        instances = Instances(size, gt_boxes=boxes, gt_classes=classes)
        return {
            **{key: record[key] for key in ("file_name", "image_id", "height", "width")},
            "image": torch.from_numpy(sample.image.copy()).permute(2, 0, 1),
            "instances": detection_utils.filter_empty_instances(instances),
        }


def resizes_to_one_size(augmentation: Any) -> bool:
    resizes = isinstance(augmentation, transforms.ResizeShortestEdge)
    return resizes and len(set(augmentation.short_edge_length)) == 1
