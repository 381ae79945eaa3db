"""COCO's metrics, on ground truth built from the checked records."""

import contextlib
import io
import json
import math
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.utils import comm
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..atomic import replacing
from ..data.catalog import prepare_data
from ..errors import UserError


def ground_truth(dataset_name: str) -> COCO:
    """A registered dataset for pycocotools, with the user's own image and category ids."""
    if not MetadataCatalog.get(dataset_name).get("checked"):
        dataset_name = prepare_data(None, None, dataset_name, training=False).val_name
    metadata, records = MetadataCatalog.get(dataset_name), DatasetCatalog.get(dataset_name)
    ids = list(metadata.thing_dataset_id_to_contiguous_id)
    images = [
        {"id": record["image_id"]} | {key: record[key] for key in ("file_name", "height", "width")}
        for record in records
    ]
    boxes = [
        {
            "image_id": record["image_id"],
            "category_id": ids[box["category_id"]],
            "bbox": list(box["bbox"]),
            "iscrowd": box["iscrowd"],
            # COCOeval ignores a box whose area is in none of its ranges, and a detection of it.
            "area": -1 if box.get("difficult") else box["area"],
        }
        for record in records
        for box in record["annotations"]
    ]
    categories = [{"id": i, "name": name} for i, name in zip(ids, metadata.thing_classes)]
    return _index(images, categories, boxes)


def _index(images: list[dict], categories: list[dict], boxes: list[dict]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": images,
        "categories": categories,
        # From 1, because COCOeval takes a match with id 0 for no match.
        "annotations": [box | {"id": index} for index, box in enumerate(boxes, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


class _Scores(COCOeval):
    """Lets any number of detections match a difficult object, as Pascal VOC does."""

    def computeIoU(self, imgId: int | str, catId: int) -> np.ndarray:
        ious = super().computeIoU(imgId, catId)
        # A crowd can be matched again. Marked only now, the object keeps its plain IoU.
        boxes = self._gts[imgId, catId]
        boxes[:] = [box | {"iscrowd": 1} if box["area"] < 0 else box for box in boxes]
        return ious


def published_coco(split: str, class_names: list[str]) -> COCOEvaluator | None:
    """Detectron2's evaluator on the file as published, if `split` is one of its COCO splits."""
    is_coco = split.startswith("coco_20") and split in DatasetCatalog
    if is_coco and MetadataCatalog.get(split).get("thing_classes") == class_names:
        return COCOEvaluator(split, tasks=["bbox"])
    return None


class DetectionEvaluator(DatasetEvaluator):
    """Box AP, in percent, over the images that it is shown.

    Not `COCOEvaluator`, which trusts a stale converted file, takes annotation id 0 for no match,
    and keeps no matches.

    A size range or a class with no true boxes has no AP, and is NaN as in Detectron2. After
    `evaluate`, the first process has pycocotools' matches and curves in `scored`.

    Args:
        dataset_name: a name in DatasetCatalog.
        class_names: the model's classes, which are matched to the dataset's by name.
        output_dir: where to write coco_instances_results.json, if anywhere.
        max_detections: how many detections of a class count in one image.
    """

    def __init__(
        self,
        dataset_name: str,
        class_names: list[str],
        output_dir: str | None,
        max_detections: int = 100,
    ) -> None:
        self._output_dir = output_dir
        self._max_detections = max_detections
        self._coco_api = truth = ground_truth(dataset_name)
        ids = {category["name"]: class_id for class_id, category in truth.cats.items()}
        self._category_ids = [ids.get(name) for name in class_names]
        unknown = [n for n, i in ids.items() if n not in class_names and truth.catToImgs.get(i)]
        if unknown:
            raise UserError(
                f"The dataset has boxes of classes that the model does not know: {_few(unknown)}. "
                f"The model's classes are {_few(class_names)}. Classes are matched by name."
            )
        self.reset()

    def reset(self) -> None:
        self._found: dict[int | str, list[dict]] = {}
        self.scored: COCOeval | None = None

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        for x, output in zip(inputs, outputs):
            found = output["instances"].to("cpu")
            self._found[x["image_id"]] = instances_to_coco_json(found, x["image_id"])

    def evaluate(self) -> dict:
        parts = comm.gather(self._found, dst=0)
        if not comm.is_main_process():
            return {}
        by_image = {image: found for part in parts for image, found in part.items()}
        results = [
            result | {"category_id": class_id}
            for found in by_image.values()
            for result in found
            if (class_id := self._category_ids[result["category_id"]]) is not None
        ]
        if self._output_dir:
            with replacing(Path(self._output_dir, "coco_instances_results.json")) as file:
                file.write(json.dumps(results).encode())
        truth = self._coco_api
        names = [truth.cats[class_id]["name"] for class_id in sorted(truth.cats)]
        self.scored = self._score(results, list(by_image or truth.imgs))
        # COCOeval.summarize has the cap of 100 written into its first figure.
        precision = self.scored.eval["precision"][..., 0]  # [IoU, recall, class, size]
        any_size = precision[..., 0]
        figures = {"AP": any_size, "AP50": any_size[0], "AP75": any_size[5]}
        figures |= {f"AP{size}": precision[..., i] for i, size in enumerate("sml", 1)}
        figures |= {f"AP-{name}": any_size[..., i] for i, name in enumerate(names)}
        return {"bbox": {name: _percent(values) for name, values in figures.items()}}

    def _score(self, results: list[dict], image_ids: list) -> COCOeval:
        truth = self._coco_api
        # COCO.loadRes does the same, but fails when there are no detections.
        boxes = [r | {"area": r["bbox"][2] * r["bbox"][3], "iscrowd": 0} for r in results]
        found = _index(truth.dataset["images"], truth.dataset["categories"], boxes)
        scores = _Scores(truth, found, "bbox")
        scores.params.imgIds = image_ids
        scores.params.maxDets = [self._max_detections]
        with contextlib.redirect_stdout(io.StringIO()):
            scores.evaluate()
            scores.accumulate()
        return scores


def _percent(precision: np.ndarray) -> float:
    known = precision[precision > -1]
    return float(100 * known.mean()) if known.size else math.nan


def _few(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
