"""Check a COCO, Pascal VOC or YOLO dataset, and exit with 0 if it can be trained on.

Reports its splits, classes and box sizes, and every problem with the file that it is in.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ..data.dataset import Dataset, find_source, load, load_others
from ..data.report import describe
from ..errors import UserError
from ..visualize.dataset import boxes_per_class, draw_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="the dataset's folder")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="draw sample labels, class counts, objects per image and co-occurrence here",
    )
    parser.add_argument("--train", metavar="SPLIT", help="the training split (default: found)")
    parser.add_argument("--val", metavar="SPLIT", help="the validation split (default: found)")


def run(args: argparse.Namespace) -> int:
    try:
        source = find_source(args.path)
        if args.output and args.output.resolve().is_relative_to(Path(source.root).resolve()):
            raise UserError("--output is inside the dataset, where pictures would join its images.")
        dataset = load(source, args.train, args.val, training=True, thorough=True)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    load_others(source, dataset)

    # The long lists come first, so that the summary is what stays on the screen.
    report = dataset.report
    if report.notes:
        print(describe(report.notes), end="\n\n")
    if report.errors:
        print(describe(report.errors), end="\n\n")
        print(f"This {source.format} dataset cannot be trained on, because of:")
        print(describe(report.errors, examples=0))
        return 1
    print(f"{source.format} in {source.root}", *_tables(dataset), sep="\n\n", end="\n\n")
    if args.output:
        _draw(dataset, args.output)
    print("This dataset can be trained on.")
    return 0


def _tables(dataset: Dataset) -> list[str]:
    splits, sizes = [], []
    for key, split in dataset.splits.items():
        counts = [len(record["annotations"]) for record in split.records]
        name = key if split.origin == key else f"{key} ({split.origin})"
        splits.append([name, len(counts), counts.count(0), sum(counts), max(counts, default=0)])
        boxes = [box for record in split.records for box in record["annotations"]]
        if boxes:
            sides = np.sqrt([box["bbox"][2] * box["bbox"][3] for box in boxes])
            by_size = np.histogram([box["area"] for box in boxes], [0, 32**2, 96**2, np.inf])[0]
            sizes.append([key, *by_size.tolist(), *np.percentile(sides, [0, 50, 100])])
    used = [boxes_per_class(dataset.splits[key].records) for key in ("train", "val")]
    classes = [
        [name, class_id, *(counts[index] for counts in used)]
        for index, (name, class_id) in enumerate(dataset.splits["train"].classes.items())
    ]
    return [
        tabulate(splits, ["split", "images", "with no boxes", "boxes", "most in one image"]),
        tabulate(classes, ["class", "id", "train", "val"], disable_numparse=[0]),
        tabulate(
            sizes,
            ["box sizes", "small", "medium", "large", "least side", "median side", "most side"],
            floatfmt=".1f",
        ),
    ]


def _draw(dataset: Dataset, folder: Path) -> None:
    splits = {key: dataset.splits[key].records for key in ("train", "val")}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        paths = draw_dataset(splits, list(dataset.splits["train"].classes), folder)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}") from None
    print(f"Drew {', '.join(path.name for path in paths)} in {folder}")
