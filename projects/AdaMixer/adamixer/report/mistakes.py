"""Hits, misses and false alarms at one threshold, and which classes are taken for which."""

from collections import Counter

import numpy as np
from pycocotools.mask import iou

from ..evaluation.matches import IOU, Matches

NOTHING = -1  # the class of a missed object's detection, and of a false alarm's object


class Outcome:
    """`hits` and `false_alarms` index the detections, and `misses` the true boxes."""

    def __init__(self, matches: Matches, threshold: float) -> None:
        self.matches, self.threshold = matches, threshold
        kept = matches.found.counted & (matches.scores >= threshold)
        self.hits = np.flatnonzero(kept & (matches.partner >= 0))
        self.false_alarms = np.flatnonzero(kept & (matches.partner < 0))
        objects = np.flatnonzero(matches.truth.counted)
        self.misses = np.setdiff1d(objects, matches.partner[self.hits])

    def counts(self, by: str, length: int) -> np.ndarray:
        """[3, length]: hits, misses and false alarms, by "image" or by "label"."""
        truth, found = getattr(self.matches.truth, by), getattr(self.matches.found, by)
        kinds = found[self.hits], truth[self.misses], found[self.false_alarms]
        return np.array([np.bincount(kind, minlength=length) for kind in kinds])

    def confusion(self) -> Counter[tuple[int, int]]:
        """How often each (true class, detected class) occurs. Every box counts once.

        In order of score, a false alarm pairs with the missed object that it overlaps most.
        """
        truth, found = self.matches.truth, self.matches.found
        pairs = Counter((label, label) for label in found.label[self.hits].tolist())
        alarms, misses = (
            _by_image(self.false_alarms, found.image),
            _by_image(self.misses, truth.image),
        )
        taken_for = np.full(len(truth.label), NOTHING)
        unpaired = set(self.false_alarms.tolist())
        for image in alarms.keys() & misses.keys():
            missed = misses[image]
            overlaps = iou(found.xywh[alarms[image]], truth.xywh[missed], [0] * len(missed))
            for alarm, row in zip(alarms[image], overlaps):
                best = row.argmax()
                if row[best] >= IOU:
                    taken_for[missed[best]] = found.label[alarm]
                    unpaired.remove(alarm)
                    overlaps[:, best] = 0
        pairs.update(zip(truth.label[self.misses].tolist(), taken_for[self.misses].tolist()))
        pairs.update((NOTHING, label) for label in found.label[sorted(unpaired)].tolist())
        return pairs


def _by_image(indices: np.ndarray, images: np.ndarray) -> dict[int, list[int]]:
    groups: dict[int, list[int]] = {}
    for index, image in zip(indices.tolist(), images[indices].tolist()):
        groups.setdefault(image, []).append(index)
    return groups
