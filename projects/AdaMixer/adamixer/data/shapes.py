"""Generated scenes of coloured shapes, as a COCO dataset."""

import json
from pathlib import Path

import cv2
import numpy as np

CLASSES = ("circle", "square", "triangle")

Scene = tuple[np.ndarray, list[tuple[int, list[int]]]]  # an image; each object's class and xywh


def write_shapes(root: Path, counts: dict[str, int], size: int = 160, seed: int = 0) -> None:
    """Write `root/SPLIT/` with images and `_annotations.coco.json`, for each split in `counts`."""
    rng = np.random.default_rng(seed)
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)]
    for split, count in counts.items():
        (root / split).mkdir(parents=True, exist_ok=True)
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id in range(1, count + 1):
            image, objects = _scene(rng, size)
            height, width = image.shape[:2]
            name = f"{split}_{image_id:04d}.png"
            (root / split / name).write_bytes(cv2.imencode(".png", image)[1].tobytes())
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for kind, box in objects:
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": kind + 1}
                annotations.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        dataset = {"images": images, "annotations": annotations, "categories": categories}
        (root / split / "_annotations.coco.json").write_text(json.dumps(dataset))


def _scene(rng: np.random.Generator, size: int) -> Scene:
    """One to four shapes that do not overlap, on a cloudy ground. Colour says nothing of class."""
    image = cv2.resize(rng.integers(0, 110, (5, 5, 3), dtype=np.uint8), (size, size))
    taken = np.zeros((size, size), bool)
    objects = []
    for _ in range(rng.integers(1, 5)):
        radius = int(rng.integers(size // 12, size // 5))
        x, y = rng.integers(radius, size - radius, 2).tolist()
        x0, y0, x1, y1 = x - radius, y - radius, x + radius, y + radius
        if taken[y0 : y1 + 1, x0 : x1 + 1].any():
            continue
        taken[y0 : y1 + 1, x0 : x1 + 1] = True
        kind, colour = int(rng.integers(len(CLASSES))), rng.integers(120, 256, 3).tolist()
        if CLASSES[kind] == "circle":
            cv2.circle(image, (x, y), radius, colour, cv2.FILLED)
        elif CLASSES[kind] == "square":
            cv2.rectangle(image, (x0, y0), (x1, y1), colour, cv2.FILLED)
        else:
            cv2.fillPoly(image, [np.array([(x0, y1), (x1, y1), (x, y0)], np.int32)], colour)
        objects.append((kind, [x0, y0, 2 * radius + 1, 2 * radius + 1]))
    return image, objects
