"""Ranking suspects, from every image's evidence and the second opinions."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .evidence import Evidence, Objects
from .second_opinion import held_out_probabilities, labelled_neighbours

KINDS = MISSING, WRONG_CLASS, LOOSE = "missing", "wrong class", "loose box"
LEAST_SCORE = 0.05
_TRUST = 20  # the odds that a label's class is right, before any evidence


class Seen(NamedTuple):
    record: dict  # with its "split"
    evidence: Evidence
    features: Tensor  # of the labels, and then of the unlabelled detections


def rank(seen: list[Seen], names: list[str], detectable: Tensor) -> list[dict[str, Any]]:
    """review.json's rows. `detectable` [K] is true for the classes that the model has."""
    if not seen:
        return []
    evidence = [each.evidence for each in seen]
    labels, tighter, unlabelled = (
        Objects(*map(torch.cat, zip(*(getattr(each, field) for each in evidence))))
        for field in ("labels", "tighter", "unlabelled")
    )
    features = torch.cat([each.features for each in seen])
    images = torch.repeat_interleave(torch.tensor([len(each.features) for each in seen]))
    labelled = torch.cat([torch.arange(len(s.features)) < len(s.evidence.votes) for s in seen])

    named = held_out_probabilities(features[labelled], labels.classes, images[labelled], len(names))
    votes = torch.cat([each.votes for each in evidence]) * detectable[labels.classes, None]
    renamed = _renamed(labels, named, votes)
    tighter = Objects(tighter.boxes, labels.classes, tighter.scores * detectable[labels.classes])
    if len(unlabelled.boxes):
        likeness = _likeness(features, labelled, images)
        unlabelled = unlabelled._replace(scores=unlabelled.scores * likeness)

    rows: list[dict[str, Any]] = []
    for kind, subjects, suggested, owners in (
        (MISSING, unlabelled, unlabelled, images[~labelled]),
        (WRONG_CLASS, labels, renamed, images[labelled]),
        (LOOSE, labels, tighter, images[labelled]),
    ):
        for i in (suggested.scores >= LEAST_SCORE).nonzero()[:, 0].tolist():
            record = seen[owners[i]].record
            row = {
                "file": record["file_name"],
                "split": record["split"],
                "kind": kind,
                "score": round(suggested.scores[i].item(), 4),
                "box": _rounded(subjects.boxes[i]),
                "class": None if kind == MISSING else names[subjects.classes[i]],
                "suggested_box": _rounded(suggested.boxes[i]),
                "suggested_class": names[suggested.classes[i]],
            }
            rows.append(row)
    return sorted(rows, key=lambda row: -row["score"])


def _renamed(labels: Objects, probabilities: Tensor, votes: Tensor) -> Objects:
    """Each label with its likeliest other class. Both opinions are [N, K]."""
    support = (probabilities.nan_to_num(1.0) + 1e-6).log() + (votes + 0.1).log()
    own = labels.classes[:, None]
    margins, classes = (support - support.gather(1, own)).scatter(1, own, -torch.inf).max(1)
    return Objects(labels.boxes, classes, (margins > 0) * (margins - math.log(_TRUST)).sigmoid())


def _likeness(features: Tensor, labelled: Tensor, images: Tensor) -> Tensor:
    """How much each unlabelled detection looks like the labels, rather than like the others."""
    linear = held_out_probabilities(features, labelled.long(), images, 2)[~labelled, 1]
    return linear.nan_to_num(1.0) * labelled_neighbours(features, labelled, images)


def _rounded(box: Tensor) -> list[float]:
    return [round(edge, 2) for edge in box.tolist()]
