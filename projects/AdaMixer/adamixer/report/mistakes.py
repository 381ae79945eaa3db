"""Hits, misses and false alarms at one threshold, and which classes are taken for which."""

from collections import Counter

import numpy as np

from ..evaluation.matches import Matches
from ..evaluation.overlaps import overlapping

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
        alarms, misses = self.false_alarms, self.misses
        near = overlapping(
            *(found.xywh[alarms], found.image[alarms], truth.xywh[misses], truth.image[misses]),
            crowd=np.zeros(len(misses), bool),
        )
        order = np.lexsort((near.truth, -near.iou, near.found))
        taken_for, unpaired = np.full(len(misses), NOTHING), np.ones(len(alarms), bool)
        for alarm, miss in zip(near.found[order].tolist(), near.truth[order].tolist()):
            if unpaired[alarm] and taken_for[miss] == NOTHING:
                taken_for[miss], unpaired[alarm] = found.label[alarms[alarm]], False
        pairs.update(zip(truth.label[misses].tolist(), taken_for.tolist()))
        pairs.update((NOTHING, label) for label in found.label[alarms[unpaired]].tolist())
        return pairs
