"""A paired bootstrap over images, for the difference in AP between two sets of detections."""

import contextlib
import copy
import io
from dataclasses import dataclass

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

AREAS = {"AP": "all", "APs": "small"}
RESAMPLES_AT_ONCE = 50  # bounds memory on full COCO


@dataclass(frozen=True)
class Difference:
    """In percent. The interval holds the middle 95% of `second - first` over the resamples."""

    first: float
    second: float
    difference: float
    low: float
    high: float


class MatchedDetections:
    """pycocotools matches each image once; AP under any weighting of the images follows."""

    def __init__(self, truth: COCO, detections: list[dict], cap: int = 100) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            matching = COCOeval(truth, truth.loadRes(copy.deepcopy(detections)), "bbox")
            params = matching.params
            params.areaRng = [params.areaRng[params.areaRngLbl.index(a)] for a in AREAS.values()]
            params.maxDets = [cap]
            matching.evaluate()
        self.recalls = params.recThrs
        shape = len(params.catIds), len(AREAS), len(params.imgIds)
        self.matches = np.array(matching.evalImgs, object).reshape(shape)

    def average_precision(self, metric: str, weights: np.ndarray) -> np.ndarray:
        """[R, images], how often each resample draws each image -> [R]; NaN with no objects."""
        per_class = []
        for images in self.matches[:, list(AREAS).index(metric)]:
            present = [(i, match) for i, match in enumerate(images) if match is not None]
            objects = np.zeros(len(images))
            for i, match in present:
                objects[i] = np.count_nonzero(match["gtIgnore"] == 0)
            if objects.any():
                per_class.append(self._class_ap(present, weights, weights @ objects))
        scores = np.array(per_class).reshape(-1, len(weights))
        with np.errstate(invalid="ignore"):
            return 100 * np.nansum(scores, 0) / np.isfinite(scores).sum(0)

    def _class_ap(self, present: list, weights: np.ndarray, objects: np.ndarray) -> np.ndarray:
        order = np.argsort(-np.concatenate([m["dtScores"] for _, m in present]), kind="stable")
        image = np.concatenate([np.full(len(m["dtScores"]), i) for i, m in present])[order]
        matched = np.concatenate([m["dtMatches"] for _, m in present], 1)[:, order] > 0
        counted = ~np.concatenate([m["dtIgnore"] for _, m in present], 1)[:, order].astype(bool)
        total = np.zeros(len(weights))
        for start in range(0, len(weights), RESAMPLES_AT_ONCE):
            rows = slice(start, start + RESAMPLES_AT_ONCE)
            for hit, counts in zip(matched, counted):  # one IoU threshold each
                drawn, hit = weights[rows, image[counts]], hit[counts]
                true = drawn[:, hit].cumsum(1)
                precision = true / np.maximum(drawn.cumsum(1)[:, hit], 1)
                envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
                recall = true / np.maximum(objects[rows, None], 1)
                reached = np.searchsorted(self.recalls, recall, "right")
                total[rows] += (envelope * np.diff(reached, prepend=0)).sum(1)
        return np.where(objects > 0, total / len(matched) / len(self.recalls), np.nan)


def compare(
    truth: COCO,
    first: list[dict],
    second: list[dict],
    resamples: int = 1000,
    seed: int = 0,
    cap: int = 100,
) -> dict[str, Difference]:
    """AP and APs of two COCO result lists. A metric with no objects to score is left out."""
    count = len(truth.imgs)
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), resamples)
    weights = np.concatenate([np.ones((1, count), int), draws])
    sets = [MatchedDetections(truth, detections, cap) for detections in (first, second)]
    results = {}
    for metric in AREAS:
        a, b = (each.average_precision(metric, weights) for each in sets)
        if np.isfinite(a[0]):
            low, high = np.nanpercentile((b - a)[1:], [2.5, 97.5])
            results[metric] = Difference(*map(float, (a[0], b[0], b[0] - a[0], low, high)))
    return results
