"""COCO's matching of detections to objects. Shapes: G true boxes, D detections, K classes.

It gives pycocotools' matches and precisions, in time and memory that follow the number of
overlapping pairs. COCO matches anew for 4 size ranges and 10 IoU thresholds. Those 40 cases are the
bits of one integer here, so that one pass over the pairs settles them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import Params

from .overlaps import Pairs, overlapping

_COCO = Params("bbox")
IOUS, RECALLS, SIZES = _COCO.iouThrs, _COCO.recThrs, _COCO.areaRngLbl
_BITS = 1 << np.arange(len(SIZES) * len(IOUS), dtype=np.int64).reshape(len(SIZES), len(IOUS))


@dataclass(frozen=True)
class Detections:
    image: np.ndarray  # [D] index into the image ids
    label: np.ndarray  # [D] index into the category ids
    xywh: np.ndarray  # [D, 4] pixels
    scores: np.ndarray  # [D]


@dataclass(frozen=True)
class Rows:
    """Boxes from all images."""

    image: np.ndarray  # [N] index into Matches.image_ids
    label: np.ndarray  # [N] index into Matches.class_names
    xywh: np.ndarray  # [N, 4] pixels
    cases: np.ndarray  # [N] a bit for each case in which the box counts

    @cached_property
    def counted(self) -> np.ndarray:
        """[N] at IoU 0.5: False for crowds, difficult objects, and detections of either."""
        return self.cases & 1 > 0


@dataclass(frozen=True)
class Ranking:
    """One class in one size range: its N detections by falling score, and its M objects."""

    label: int
    image: np.ndarray  # [N]
    counted: np.ndarray  # [10 IoUs, N]
    hit: np.ndarray  # [10 IoUs, N]
    object_image: np.ndarray  # [M]


@dataclass(frozen=True)
class Matches:
    """Detections choose objects in order of score, so the matches hold at every threshold."""

    class_names: list[str]
    image_ids: list
    truth: Rows
    found: Rows  # by falling score
    scores: np.ndarray  # [D]
    partner: np.ndarray  # [D] the true box that each detection found at IoU 0.5, or -1
    hits: np.ndarray  # [D] a bit for each case in which it found an object that counts

    def rankings(self, size: str) -> Iterator[Ranking]:
        """Of each class with objects of this size. They end at the last hit, as AP does."""
        bits, truth, found = _BITS[SIZES.index(size)], self.truth, self.found
        mask, count = bits.sum(), len(self.class_names)
        for label, (objects, rows) in enumerate(
            zip(_by_label(truth, mask, count), _by_label(found, mask, count))
        ):
            if len(objects):
                rows = rows[: np.flatnonzero(self.hits[rows] & mask).max(initial=-1) + 1]
                counted, hit = (each[rows] & bits[:, None] > 0 for each in (found.cases, self.hits))
                yield Ranking(label, found.image[rows], counted, hit, truth.image[objects])

    def precision_of(self, size: str) -> np.ndarray:
        """[10 IoUs, 101 recalls, K]; -1 for a class with no objects of this size."""
        result = np.full((len(IOUS), len(RECALLS), len(self.class_names)), -1.0)
        for ranking in self.rankings(size):
            true = ranking.hit.cumsum(1)
            precision = true / (ranking.counted.cumsum(1) + np.spacing(1))
            # The last column is for the recalls that are never reached.
            precision = np.concatenate([precision, np.zeros((len(IOUS), 1))], 1)
            envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
            for at, recall in enumerate(true / len(ranking.object_image)):
                result[at, :, ranking.label] = envelope[at, recall.searchsorted(RECALLS)]
        return result

    @cached_property
    def precision(self) -> np.ndarray:
        return self.precision_of("all")


def match(
    truth: COCO, image_ids: Sequence, category_ids: Sequence[int], found: Detections, cap: int
) -> Matches:
    """Matches the `cap` best detections of each class in each image.

    Other images and categories than these are left out. Ties in score go to the earlier image, so
    pycocotools' figures need `image_ids` sorted. A true box with a negative area is a difficult
    object: it does not count, and any number of detections may match it, as in Pascal VOC.
    """
    images, labels = ({key: i for i, key in enumerate(ids)} for ids in (image_ids, category_ids))
    boxes = [b for i in image_ids for b in truth.imgToAnns.get(i, ()) if b["category_id"] in labels]
    area = np.array([box["area"] for box in boxes], float)
    crowd = np.array([box["iscrowd"] for box in boxes], bool)
    objects = Rows(
        np.array([images[box["image_id"]] for box in boxes], int),
        np.array([labels[box["category_id"]] for box in boxes], int),
        np.array([box["bbox"] for box in boxes], float).reshape(-1, 4),
        _cases_of(area) * ~crowd,
    )

    cells = found.image * len(labels) + found.label
    order = np.lexsort((found.image, -found.scores))
    order = order[_ranks(cells[order]) < cap]
    xywh = found.xywh[order].astype(float)
    object_cells = objects.image * len(labels) + objects.label
    pairs = overlapping(xywh, cells[order], objects.xywh, object_cells, crowd)
    matched, hits, partner = _assign(pairs, objects.cases, crowd | (area < 0), len(order))
    cases = hits | _cases_of(xywh[:, 2] * xywh[:, 3]) & ~matched
    return Matches(
        class_names=[truth.cats[class_id].get("name", "") for class_id in category_ids],
        image_ids=list(image_ids),
        truth=objects,
        found=Rows(found.image[order], found.label[order], xywh, cases),
        scores=found.scores[order].astype(float),
        partner=partner,
        hits=hits,
    )


def _assign(
    pairs: Pairs, counts: np.ndarray, reusable: np.ndarray, detections: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each detection in turn takes the free box that it overlaps most, the last of equals.

    Args:
        counts: [G] the cases in which a box counts. Such a box goes before any that does not.
        reusable: [G] whether a box stays free.

    Returns:
        Each [D]: the cases with any match, those with a box that counts, and the first case's box.
    """
    order = np.lexsort((-pairs.truth, -pairs.iou, pairs.found))
    found, truth = pairs.found[order], pairs.truth[order]
    close = _BITS.sum(0).cumsum()[np.searchsorted(IOUS, pairs.iou[order], "right") - 1]
    matched, partner = [0] * detections, [-1] * detections
    taken, stays_free = [0] * len(counts), reusable.tolist()
    # In any one case, the two passes share no box, so the second can wait for the whole first.
    for allowed in (close & counts[truth], close & ~counts[truth]):
        hits = matched.copy()  # in the end, what the first pass matched
        for detection, box, cases in zip(found.data, truth.data, allowed.data):
            if won := cases & ~(matched[detection] | taken[box]):
                matched[detection] |= won
                if not stays_free[box]:
                    taken[box] |= won
                if won & 1:
                    partner[detection] = box
    return np.array(matched, np.int64), np.array(hits, np.int64), np.array(partner, int)


def _cases_of(areas: np.ndarray) -> np.ndarray:
    """[N] -> [N] the cases whose size range holds each area."""
    least, most = np.transpose(_COCO.areaRng)
    return ((least <= areas[:, None]) & (areas[:, None] <= most)) @ _BITS.sum(1)


def _ranks(groups: np.ndarray) -> np.ndarray:
    """[N] -> [N] how many earlier items are in the same group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _by_label(rows: Rows, cases: int, count: int) -> list[np.ndarray]:
    """For each class, in order, the rows that count in any of these cases."""
    kept = np.flatnonzero(rows.cases & cases)
    kept = kept[np.argsort(rows.label[kept], kind="stable")]
    return np.split(kept, np.searchsorted(rows.label[kept], np.arange(1, count)))
