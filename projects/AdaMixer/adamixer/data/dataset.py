"""Opening a dataset: its format, its splits, one list of classes, and every check."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache

from ..errors import UserError
from . import coco, voc, yolo
from .checks import clean
from .files import is_image, stem, walk
from .labels import Source, Split
from .overlap import without_overlap
from .report import Report
from .splits import choose, hold_out


@dataclass
class CleanSplit:
    origin: str  # the user's name for it
    records: list[dict]
    classes: dict[str, int]  # name to the id in this split's own file, by class index


@dataclass
class Dataset:
    format: str
    thorough: bool  # decode every image, however many there are
    report: Report = field(default_factory=Report)
    splits: dict[str, CleanSplit] = field(default_factory=dict)  # "train", "val", and any others
    held_out: bool = False


def find_source(path: str | os.PathLike) -> Source:
    """The dataset in a folder, or the one that a COCO file or a YOLO data.yaml describes."""
    root = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(root):
        raise UserError(f"The dataset {root} does not exist.")
    folder = root if os.path.isdir(root) else os.path.dirname(root)
    files = list(walk(root)) if folder == root else [root]
    # Converting to YOLO often leaves the old labels behind, and a data.yaml alone proves nothing.
    texts = {stem(path) for path in files if path.lower().endswith(".txt")}
    finders = [coco.find, voc.find, yolo.find, yolo.find_without_yaml]
    if any(is_image(path) and stem(path) in texts for path in files):
        finders.insert(0, finders.pop(2))
    for find in finders:
        if (source := find(folder, files)) and source.splits:
            return replace(source, root=folder)
    raise UserError(
        f"No dataset was found in {root}. It should be a folder that holds images and their "
        "labels, as UTF-8 text: COCO JSON, Pascal VOC XML, or YOLO with data.yaml or classes.txt."
    )


@contextmanager
def _without_collection() -> Iterator[None]:
    """The garbage collector would search millions of new boxes again and again, in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def load(
    source: Source, train: str | None, val: str | None, *, training: bool, thorough: bool = False
) -> Dataset:
    """Reads and checks the splits in use. Errors in their content are left in the report."""
    both_named = train is not None and val is not None
    train, val = choose(source.splits, train, val, training)
    dataset = Dataset(source.format, thorough, held_out=val is None)
    report = dataset.report
    read = cache(lambda name: _read(source, name, report))
    splits = {key: read(name) for key, name in (("train", train), ("val", val)) if name}
    if val is None:
        splits["train"], splits["val"] = hold_out(splits["train"])
    if training:
        splits["train"] = without_overlap(splits["train"], splits["val"], both_named, report)
    else:
        splits.pop("train", None)

    classes = _merge_classes(list(splits.values()))
    origins = {"train": str(train), "val": val or f"held out of {train}"}
    for key, split in splits.items():
        dataset.splits[key] = _clean(origins[key], split, classes, report, thorough)
    if not report.errors:
        _check_coverage(dataset)
    return dataset


def load_others(source: Source, dataset: Dataset) -> None:
    """Adds the splits that training does not use. Their faults do not make it unusable."""
    used = {split.origin for split in dataset.splits.values()}
    for name in source.splits:
        if name in used:
            continue
        report = Report()
        split = _read(source, name, report)
        names = list(dict.fromkeys([*dataset.splits["train"].classes, *split.classes]))
        result = _clean(name, split, names, report, dataset.thorough)
        if not report.errors:
            dataset.splits[f"original_{name}" if name in dataset.splits else name] = result
        for kind, places in (report.errors | report.notes).items():
            # trainval repeats what has been said of train and val.
            known = {*dataset.report.notes.get(kind, ()), *dataset.report.errors.get(kind, ())}
            for place in places:
                if place not in known:
                    dataset.report.note(f"In the unused split {name}. {kind}", place)


def _read(source: Source, name: str, report: Report) -> Split:
    try:
        split = source.splits[name](report)
    except (UserError, OSError) as error:
        report.error("Splits that cannot be read", str(error))
        return Split([], {})
    split.samples.sort(key=lambda sample: sample.image)
    return split


def _merge_classes(splits: list[Split]) -> list[str]:
    """Classes are matched between splits by name, and ordered by the first id that they have."""
    ids: dict[str, int | None] = {}
    for split in reversed(splits):
        ids |= split.classes
    return sorted(ids, key=lambda name: (ids[name] or 0, name))


def _clean(
    origin: str, split: Split, classes: list[str], report: Report, thorough: bool
) -> CleanSplit:
    """A class to which this split's file gives no id gets an unused one."""
    last = max((i for i in split.classes.values() if i is not None), default=0)
    ids = {}
    for name in classes:
        class_id = split.classes.get(name)
        if class_id is None:
            class_id = last = last + 1
        ids[name] = class_id
    return CleanSplit(origin, clean(split.samples, classes, report, thorough), ids)


def _check_coverage(dataset: Dataset) -> None:
    present = {}
    for key, split in dataset.splits.items():
        names = list(split.classes)
        boxes = (box for record in split.records for box in record["annotations"])
        counted = (b for b in boxes if not (b["iscrowd"] or (key == "val" and "difficult" in b)))
        present[key] = {names[box["category_id"]] for box in counted}
        if not present[key]:
            hint = "; holding some out takes at least two labelled images" * dataset.held_out
            where = f"{key} ({split.origin}), with {len(split.records):,} images{hint}"
            dataset.report.error("Splits with no boxes", where)
    if present.get("train") and (unseen := present["val"] - present["train"]):
        disjoint = unseen == present["val"] and not dataset.held_out
        add = dataset.report.error if disjoint else dataset.report.note
        for name in sorted(unseen):
            add("Classes with validation boxes but no training boxes", name)
