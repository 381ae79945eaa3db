"""The worst images: a small JPEG each, with boxes and labels for the browser to draw over it."""

import base64
import os
from dataclasses import dataclass

import cv2
import numpy as np

from ..data import read_image
from ..errors import UserError
from .mistakes import Outcome

_PICTURES = 12
_FRAME = np.array([560, 420])  # each image is fitted into this, in SVG units
_PIXELS_PER_UNIT = 1.25
_MAX_LABELS = 40
_LETTER, _LINE = 7.3, 15  # of the labels' fixed-width font in style.css


@dataclass(frozen=True)
class Label:
    kind: str
    text: str
    x: float
    y: float
    width: float


class Picture:
    """One image and its boxes by kind. The names of the kinds are classes in style.css."""

    frame = tuple(_FRAME.tolist())

    def __init__(self, outcome: Outcome, image: int, record: dict, name: str) -> None:
        matches, truth, found = outcome.matches, outcome.matches.truth, outcome.matches.found
        self.name = name
        size = np.array([record["width"], record["height"]])
        scale = (_FRAME / size).min()
        corner = (_FRAME - size * scale) / 2
        self.place = np.append(corner, size * scale).round(1).tolist()
        self.jpeg, self.problem = "", ""
        try:
            self.jpeg = _thumbnail(record, min(scale * _PIXELS_PER_UNIT, 1))
        except UserError as error:  # it may have gone since it was scored
            self.problem = str(error)

        kinds = {
            "ignored": (truth, np.flatnonzero(~truth.counted)),
            "hit": (found, outcome.hits),
            "alarm": (found, outcome.false_alarms),
            "miss": (truth, outcome.misses),  # dashed and on top, so that a mix-up shows both
        }
        self.counts: dict[str, int] = {}
        self.paths: dict[str, str] = {}  # one path for each kind keeps 3,000 boxes light
        self.labels: list[Label] = []
        for kind, (rows, indices) in kinds.items():
            own = indices[rows.image[indices] == image]
            boxes = (rows.xywh[own] * scale + [*corner, 0, 0]).round(1).tolist()
            self.counts[kind] = len(own)
            self.paths[kind] = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
            if kind in ("miss", "alarm"):
                for index, box in zip(own[:_MAX_LABELS], boxes):
                    text = _shortened(matches.class_names[rows.label[index]])
                    score = f" {matches.scores[index]:.2f}" if kind == "alarm" else ""
                    self._add_label(kind, text + score, box)

    def _add_label(self, kind: str, text: str, box: list[float]) -> None:
        """Above the box, inside it or below it; left out if each would cover another label."""
        width = round(len(text) * _LETTER + 4, 1)
        x = round(max(min(box[0], self.frame[0] - width), 0), 1)
        inside = [box[1]] if box[3] > 2 * _LINE else []  # it would hide a small object
        for wanted in (box[1] - _LINE, *inside, box[1] + box[3]):
            y = round(min(max(wanted, 0), self.frame[1] - _LINE), 1)
            if not any(abs(y - o.y) < _LINE and -width < x - o.x < o.width for o in self.labels):
                self.labels.append(Label(kind, text, x, y, width))
                return


def worst_pictures(outcome: Outcome, records: list[dict]) -> list[Picture]:
    """The images with the most misses and false alarms."""
    ids = outcome.matches.image_ids
    mistakes = outcome.counts("image", len(ids))[1:].sum(0)
    worst = np.argsort(-mistakes, kind="stable")[: min(_PICTURES, np.count_nonzero(mistakes))]
    by_id = {record["image_id"]: record for record in records}
    # Files in different folders may have one name, so only the shared folders go.
    shared = os.path.commonpath([os.path.dirname(os.path.abspath(r["file_name"])) for r in records])
    chosen = [(image, by_id[ids[image]]) for image in worst]
    return [Picture(outcome, i, r, os.path.relpath(r["file_name"], shared)) for i, r in chosen]


def _thumbnail(record: dict, scale: float) -> str:
    size = [max(round(record[side] * scale), 1) for side in ("width", "height")]
    return base64_jpeg(cv2.resize(read_image(record), size, interpolation=cv2.INTER_AREA))


def base64_jpeg(rgb: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", rgb[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return base64.b64encode(jpeg).decode()


def _shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"
