"""Small datasets written in each format, and ways to compare what is read back."""

import json
import random
from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from adamixer.data import DetectionEvaluator, prepare_data
from adamixer.errors import UserError

SIZE = (200, 100)
NAMES = ["cat", "dog"]
# Image stem to boxes, as (class, x, y, width, height).
TRAIN = {"a": [("cat", 10, 20, 30, 40), ("dog", 50, 5, 120, 90)], "b": [("dog", 0, 0, 200, 100)]}
VAL = {"c": [("cat", 15, 25, 31, 41), ("dog", 101, 7, 60, 33)], "d": [("cat", 1, 2, 3, 4)], "e": []}


def put(path: Path, content: str | bytes | dict) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_images(folder: Path, stems, size=SIZE, suffix=".jpg") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stem in stems:
        shade = tuple(random.Random(f"{folder.name}/{stem}").randbytes(3))  # or they are copies
        Image.new("RGB", size, shade).save(folder / f"{stem}{suffix}")


def coco_json(labels, ids=None, size=SIZE, first_id=1) -> dict:
    ids = ids or {"cat": 1, "dog": 2}
    images = [
        {"id": index, "file_name": f"{stem}.jpg", "width": size[0], "height": size[1]}
        for index, stem in enumerate(labels, first_id)
    ]
    boxes = [
        {"image_id": index, "category_id": ids[name], "bbox": box}
        for index, rows in enumerate(labels.values(), first_id)
        for name, *box in rows
    ]
    return {
        "images": images,
        "annotations": [box | {"id": index} for index, box in enumerate(boxes, first_id)],
        "categories": [{"id": class_id, "name": name} for name, class_id in ids.items()],
    }


def voc_xml(rows, file_name="", size=SIZE, difficult=()) -> str:
    objects = "".join(
        f"<object><name>{name}</name><difficult>{int(index in difficult)}</difficult>\n<bndbox>"
        f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        "</bndbox></object>\n"
        for index, (name, x, y, w, h) in enumerate(rows)
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{file_name}</filename>{stated}\n{objects}</annotation>\n"


def yolo_text(rows, names=NAMES, size=SIZE) -> str:
    width, height = size
    return "".join(
        f"{names.index(name)} {(x + w / 2) / width:f} {(y + h / 2) / height:f} "
        f"{w / width:f} {h / height:f}\n"
        for name, x, y, w, h in rows
    )


def write_coco(root: Path, train=TRAIN, val=VAL, **options) -> Path:
    for split, labels in (("train", train), ("val", val)):
        if labels:
            put_images(root / split, labels, options.get("size", SIZE))
            put(root / f"annotations/instances_{split}.json", coco_json(labels, **options))
    return root


def write_voc(root: Path, train=TRAIN, val=VAL, size=SIZE) -> Path:
    for split, labels in (("train", train), ("val", val)):
        if labels:
            put_images(root / "JPEGImages", labels, size)
            put(root / f"ImageSets/Main/{split}.txt", "\n".join(labels) + "\n")
            for stem, rows in labels.items():
                put(root / f"Annotations/{stem}.xml", voc_xml(rows, f"{stem}.jpg", size))
    return root


def write_yolo(root: Path, train=TRAIN, val=VAL, names=NAMES, size=SIZE) -> Path:
    config = f"names: {json.dumps(names, ensure_ascii=False)}\n"
    for split, labels in (("train", train), ("val", val)):
        if labels:
            put_images(root / "images" / split, labels, size)
            config += f"{split}: images/{split}\n"
            for stem, rows in labels.items():
                put(root / f"labels/{split}/{stem}.txt", yolo_text(rows, names, size))
    put(root / "data.yaml", config)
    return root


def labelme_json(rows, file_name="", size=SIZE) -> dict:
    shapes = [
        {"label": name, "points": [[x, y], [x + w, y + h]], "shape_type": "rectangle"}
        for name, x, y, w, h in rows
    ]
    stated = {"imageWidth": size[0], "imageHeight": size[1]}
    return {"version": "5.5.0", "shapes": shapes, "imagePath": file_name, **stated}


def write_labelme(root: Path, train=TRAIN, val=VAL) -> Path:
    for split, labels in (("train", train), ("val", val)):
        put_images(root / split, labels)
        for stem, rows in labels.items():
            put(root / split / f"{stem}.json", labelme_json(rows, f"{stem}.jpg"))
    return root


def cvat_images(labels, subset="default") -> str:
    def boxes(rows):
        return "".join(
            f'<box label="{name}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>\n'
            for name, x, y, w, h in rows
        )

    return "".join(
        f'<image name="{stem}.jpg" subset="{subset}" width="200" height="100">{boxes(rows)}</image>'
        for stem, rows in labels.items()
    )


def write_cvat(root: Path, train=TRAIN, val=VAL) -> Path:
    put_images(root / "images/Train", train)
    put_images(root / "images/Validation", val)
    images = cvat_images(train, "Train") + cvat_images(val, "Validation")
    put(root / "annotations.xml", f"<annotations>\n<version>1.1</version>{images}</annotations>")
    return root


WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
ALL_WRITERS = WRITERS | {"labelme": write_labelme, "cvat": write_cvat}
every_reader = pytest.mark.parametrize("write", ALL_WRITERS.values(), ids=ALL_WRITERS)


def read(root, train=None, val=None, training=True, **options):
    return prepare_data(root, train, val, training=training, **options)


def refusal(root, *args, **options) -> str:
    with pytest.raises(UserError) as caught:
        read(root, *args, **options)
    return str(caught.value)


def everything(root, **options) -> dict:
    train, val = both(read(root, **options))
    return train | val


def labels_of(records, names) -> dict:
    return {
        Path(r["file_name"]).stem: [(names[a["category_id"]], *a["bbox"]) for a in r["annotations"]]
        for r in records
    }


def both(data) -> tuple[dict, dict]:
    return labels_of(data.train, data.class_names), labels_of(data.val, data.class_names)


def detections(rows, names, scores=None) -> dict:
    boxes = torch.tensor([[x, y, x + w, y + h] for _, x, y, w, h in rows]).reshape(-1, 4)
    found = Instances((1, 1), pred_boxes=Boxes(boxes))
    found.scores = torch.tensor(scores or [1.0] * len(rows))
    found.pred_classes = torch.tensor([names.index(row[0]) for row in rows], dtype=torch.long)
    return {"instances": found}


def score(data, found, names=None, output_dir=None, scores=None, **options) -> dict:
    """The metrics of `found`, which is in the form of TRAIN and VAL, on the validation split."""
    names = names or data.class_names
    evaluator = DetectionEvaluator(data.val_name, names, output_dir, **options)
    for record in data.val:
        stem = Path(record["file_name"]).stem
        evaluator.process(
            [record], [detections(found.get(stem, []), names, scores and scores[stem])]
        )
    return evaluator.evaluate()["bbox"]
