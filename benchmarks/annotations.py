"""Time and peak memory of reading and checking a dataset, in each format and at two sizes.

Each figure comes from a process of its own. The time covers finding the files, parsing the labels,
checking every box and every image's header, looking for copies between the splits, and registering.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

FORMATS = ("coco", "voc", "yolo")
WIDTH, HEIGHT, BOXES, CLASSES = 640, 480, 7, 80
OBJECT = """
  <object>
    <name>class{}</name>
    <pose>Unspecified</pose>
    <truncated>0</truncated>
    <difficult>0</difficult>
    <bndbox>
      <xmin>{}</xmin>
      <ymin>{}</ymin>
      <xmax>{}</xmax>
      <ymax>{}</ymax>
    </bndbox>
  </object>"""


def write(root: Path, kind: str, count: int) -> None:
    rng = random.Random(0)
    (root / "labels").mkdir(parents=True)
    pictures = root.parent / f"images_{count}"  # drawn once, for every format
    pictures.mkdir(exist_ok=True)
    (root / "images").symlink_to(pictures.resolve())
    images, annotations = [], []
    for index in range(count):
        image = root / "images" / f"{index}.jpg"
        if not image.exists():
            patches = Image.frombytes("RGB", (8, 6), random.Random(index).randbytes(8 * 6 * 3))
            patches.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST).save(image)
        ranges = (0, CLASSES), (0, 400), (0, 300), (8, 200), (8, 150)
        boxes = [[rng.randrange(*limits) for limits in ranges] for _ in range(BOXES)]
        if kind == "coco":
            images.append({"id": index, "file_name": image.name, "width": WIDTH, "height": HEIGHT})
            for label, *box in boxes:
                mask = [[round(rng.uniform(0, HEIGHT), 2) for _ in range(48)]]  # as long as COCO's
                entry = {"id": len(annotations), "image_id": index, "category_id": label}
                annotations.append(entry | {"bbox": box, "iscrowd": 0, "segmentation": mask})
        elif kind == "voc":
            size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
            objects = "".join(OBJECT.format(c, x, y, x + w, y + h) for c, x, y, w, h in boxes)
            text = f"<annotation><filename>{image.name}</filename>{size}{objects}</annotation>"
            (root / "labels" / f"{index}.xml").write_text(text)
        else:
            rows = (
                f"{c} {(x + w / 2) / WIDTH:f} {(y + h / 2) / HEIGHT:f} {w / WIDTH:f} {h / HEIGHT:f}"
                for c, x, y, w, h in boxes
            )
            (root / "labels" / f"{index}.txt").write_text("\n".join(rows))
    names = [f"class{index}" for index in range(CLASSES)]
    if kind == "coco":
        categories = [{"id": index, "name": name} for index, name in enumerate(names)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / "annotations.json").write_text(json.dumps(content))
    elif kind == "yolo":
        (root / "data.yaml").write_text(f"train: images\nnames: {names}\n")


def measure(root: Path, kind: str, count: int) -> None:
    from adamixer.data import prepare_data

    start = time.perf_counter()
    data = prepare_data(str(root), None, None, training=True)
    seconds = time.perf_counter() - start
    assert sum(len(record["annotations"]) for record in data.train + data.val) == count * BOXES
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"| {kind} | {count:,} | {seconds:.1f} | {peak:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[3_000, 12_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--folder", type=Path, help="keep the datasets here, and reuse them")
    parser.add_argument("--step", choices=["write", "measure"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        step = write if args.step == "write" else measure
        step(args.folder, args.formats[0], args.images[0])
        return
    print("| Format | Images | Seconds | Peak GB |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        for kind in args.formats:
            for count in args.images:
                root = (args.folder or Path(temporary)) / f"{kind}_{count}"
                options = ["--folder", str(root), "--formats", kind, "--images", str(count)]
                for name in ["measure"] if root.exists() else ["write", "measure"]:
                    subprocess.run([sys.executable, __file__, "--step", name, *options], check=True)


if __name__ == "__main__":
    main()
