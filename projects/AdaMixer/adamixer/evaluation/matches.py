"""What pycocotools matched, as arrays. Shapes: G true boxes, D detections, K classes."""

from dataclasses import dataclass

import numpy as np
from pycocotools.cocoeval import COCOeval

IOU = 0.5  # the first of COCOeval's thresholds


@dataclass(frozen=True)
class Rows:
    """Boxes from all images."""

    image: np.ndarray  # [N] index into Matches.image_ids
    label: np.ndarray  # [N] index into Matches.class_names
    xywh: np.ndarray  # [N, 4] pixels
    counted: np.ndarray  # [N] False for crowds, difficult objects, and detections of either


@dataclass(frozen=True)
class Matches:
    """Detections choose objects in order of score, so the matches hold at every threshold."""

    class_names: list[str]
    image_ids: list
    truth: Rows
    found: Rows  # by falling score
    scores: np.ndarray  # [D]
    partner: np.ndarray  # [D] the true box that each detection found, or -1
    precision: np.ndarray  # [10 IoUs, 101 recalls, K]; -1 for a class with no objects

    @classmethod
    def from_cocoeval(cls, scored: COCOeval) -> "Matches":
        """`scored` is `DetectionEvaluator`'s, in which a box's id is its position from 1."""
        params = scored.params
        images = {image_id: index for index, image_id in enumerate(params.imgIds)}
        labels = {class_id: index for index, class_id in enumerate(params.catIds)}
        truth, found = (coco.dataset["annotations"] for coco in (scored.cocoGt, scored.cocoDt))

        # evalImgs is [class, size, image], and the first size is "all".
        starts = range(0, len(scored.evalImgs), len(params.areaRng) * len(images))
        cells = [cell for at in starts for cell in scored.evalImgs[at : at + len(images)] if cell]
        objects, detections = np.zeros(len(truth) + 1, bool), np.zeros(len(found) + 1, bool)
        partner = np.zeros(len(found) + 1, int)
        for cell in cells:
            objects[cell["gtIds"]] = cell["gtIgnore"] == 0
            detections[cell["dtIds"]] = cell["dtIgnore"][0] == 0
            partner[cell["dtIds"]] = cell["dtMatches"][0]

        def rows(boxes: list[dict], counted: np.ndarray, order: np.ndarray) -> Rows:
            return Rows(
                np.array([images[box["image_id"]] for box in boxes], int)[order],
                np.array([labels[box["category_id"]] for box in boxes], int)[order],
                np.array([box["bbox"] for box in boxes], float).reshape(-1, 4)[order],
                counted[1:][order],
            )

        scores = np.array([box["score"] for box in found], float)
        order = np.argsort(-scores, kind="stable")
        return cls(
            class_names=[scored.cocoGt.cats[class_id]["name"] for class_id in labels],
            image_ids=list(images),
            truth=rows(truth, objects, np.arange(len(truth))),
            found=rows(found, detections, order),
            scores=scores[order],
            partner=partner[1:][order] - 1,
            precision=scored.eval["precision"][..., 0, 0].copy(),
        )
