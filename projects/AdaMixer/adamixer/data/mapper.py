"""From a dataset record to a model's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import detection_utils, transforms
from detectron2.structures import Boxes, BoxMode, Instances

from . import read_image


class Mapper:
    """Detectron2's `DatasetMapper` for boxes alone, with our image reader."""

    def __init__(self, augmentations: Sequence[transforms.Augmentation], training: bool) -> None:
        self.augment = transforms.AugmentationList(list(augmentations))
        self.training = training

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        sample = transforms.AugInput(read_image(record))
        transform = self.augment(sample)
        mapped = {key: record[key] for key in ("file_name", "image_id", "height", "width")}
        mapped["image"] = torch.from_numpy(sample.image.copy()).permute(2, 0, 1)
        if self.training:
            objects = [each for each in record["annotations"] if not each.get("iscrowd")]
            xyxy = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYXY_ABS) for o in objects]
            boxes = Boxes(torch.tensor(transform.apply_box(np.array(xyxy, float).reshape(-1, 4))))
            boxes.clip(sample.image.shape[:2])
            classes = torch.tensor([each["category_id"] for each in objects], dtype=torch.int64)
            instances = Instances(sample.image.shape[:2], gt_boxes=boxes, gt_classes=classes)
            mapped["instances"] = detection_utils.filter_empty_instances(instances)
        return mapped
