"""Putting checked datasets into Detectron2's catalogues."""

import hashlib
import logging
import os
from dataclasses import dataclass

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from . import registered
from .dataset import CleanSplit, Dataset, find_source, load, load_others
from .report import describe

logger = logging.getLogger(__name__)

_COCO_TRAIN, _COCO_VAL = "coco_2017_train", "coco_2017_val"


@dataclass
class Data:
    """What a run trains and validates on. Records are in Detectron2's standard format."""

    class_names: list[str]
    category_ids: list[int]  # the user's own, by class index
    train: list[dict]
    val: list[dict]
    val_name: str  # in DatasetCatalog
    made_split: dict[str, list[str]] | None  # file names, if the validation split was held out
    max_objects: int  # in one image


def register_dataset(
    root: str | os.PathLike,
    name: str | None = None,
    *,
    train: str | None = None,
    val: str | None = None,
) -> dict[str, str]:
    """Checks a COCO, Pascal VOC or YOLO folder and registers its splits with Detectron2.

    Args:
        root: the dataset's folder.
        name: the start of the registered names. By default, the folder's name.
        train, val: split names, if they should not be found automatically.

    Returns:
        Each split's name in the catalogues: {"train": "pets_train", "val": "pets_val", ...}.
    """
    source = find_source(root)
    path = source.root
    dataset = load(source, train, val, training=True)
    dataset.report.raise_errors()
    load_others(source, dataset)
    _log(dataset)

    def clashes(prefix: str) -> list[str]:
        """Names in use that are not ours to replace. A name that is asked for may be reused."""
        names = [f"{prefix}_{key}" for key in dataset.splits]
        owners = {n: MetadataCatalog.get(n).get("checked") for n in names if n in DatasetCatalog}
        return [n for n, owner in owners.items() if not owner or not (name or owner[1] == path)]

    prefix = name or os.path.basename(path)
    if name and clashes(name):
        raise UserError(f"{clashes(name)[0]} is registered already. Choose another name.")
    if clashes(prefix):
        prefix = f"{prefix}_{_digest(path)}"
    return _register(dataset, prefix, path)


def prepare_data(root: str | None, train: str | None, val: str | None, *, training: bool) -> Data:
    """Reads, checks and registers a run's data: splits of `root`, or else registered datasets."""
    if root:
        source = find_source(root)
    else:
        if train is None and (training or val is None):
            train = _COCO_TRAIN
        if val is None and train == _COCO_TRAIN:
            val = _COCO_VAL
        wanted = [train, val] if training or val is None else [val]
        source = registered.find([name for name in wanted if name])
    dataset = load(source, train, val, training=training)
    dataset.report.raise_errors()
    _log(dataset)

    path = source.root
    label = os.path.basename(path) or val or train
    names = _register(dataset, f"{label}_{_digest(path, root, train, val, training)}", path)
    records = {key: split.records for key, split in dataset.splits.items()}
    classes = next(iter(dataset.splits.values())).classes
    made_split = None
    if dataset.held_out:
        made_split = {
            key: [record["file_name"].removeprefix(path and path + os.sep) for record in split]
            for key, split in records.items()
        }
    return Data(
        class_names=list(classes),
        category_ids=list(classes.values()),
        train=records.get("train", []),
        val=records["val"],
        val_name=names["val"],
        made_split=made_split,
        max_objects=max(len(r["annotations"]) for split in records.values() for r in split),
    )


def _summary(key: str, split: CleanSplit) -> str:
    counts = [len(record["annotations"]) for record in split.records]
    origin = "" if split.origin == key else f" ({split.origin})"
    empty = f", images with none: {counts.count(0):,}" if 0 in counts else ""
    return f"{key}{origin}: {len(counts):,} images, {sum(counts):,} boxes{empty}"


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:8]


def _log(dataset: Dataset) -> None:
    splits = "; ".join(_summary(key, split) for key, split in dataset.splits.items())
    logger.info("%s, %d classes. %s", dataset.format, len(dataset.splits["val"].classes), splits)
    if dataset.report.notes:
        logger.warning("%s", describe(dataset.report.notes, 2))


def _register(dataset: Dataset, prefix: str, path: str) -> dict[str, str]:
    """Replaces whatever was registered under this prefix, since the files may have changed."""
    names = {key: f"{prefix}_{key}" for key in dataset.splits}
    for name, metadata in list(MetadataCatalog.items()):
        if name in names.values() or metadata.get("checked", [None])[0] == prefix:
            DatasetCatalog.pop(name, None)
            MetadataCatalog.remove(name)
    for key, split in dataset.splits.items():
        DatasetCatalog.register(names[key], split.records.copy)
        MetadataCatalog.get(names[key]).set(
            thing_classes=list(split.classes),
            thing_dataset_id_to_contiguous_id={c: i for i, c in enumerate(split.classes.values())},
            evaluator_type="coco",
            checked=(prefix, path),
        )
    return names
