"""Loading a dataset: its splits, one list of classes, and every check."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

from ..errors import UserError
from .checks import clean
from .copies import CopyFinder
from .labels import Sample, Source, Split
from .orientation import chosen_orientation
from .overlap import find_copies, without_overlap
from .paths import role
from .report import Report
from .splits import Names, as_list, choose, hold_out, merge, shares_images
from .unread import check_backgrounds, note_unread

# Copies between splits that the user named are only noted, which is not worth a long wait.
_MAX_COMPARED_TO_NOTE = 2000


@dataclass
class CleanSplit:
    origin: str  # the user's name for it
    records: list[dict]
    classes: dict[str, int]  # name to the id in this split's own file, by class index


@dataclass
class Dataset:
    format: str
    report: Report = field(default_factory=Report)
    splits: dict[str, CleanSplit] = field(default_factory=dict)  # "train", "val", and any others
    unusable: list[str] = field(default_factory=list)  # other splits, that have errors
    held_out: bool = False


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
    source: Source,
    train: Names,
    val: Names,
    *,
    training: bool,
    exif: str | None = None,
    trained_on: Mapping[str, str] | None = None,
    others: bool = False,
    thorough: bool = False,
) -> Dataset:
    """Reads and checks a dataset. Errors in its content are left in the report.

    Args:
        train, val, training, exif, trained_on: as for `prepare_data`.
        others: also read the splits that are not in use. Their faults are only noted.
        thorough: decode every image however many there are, and compare every split with training.
    """
    loader = _Loader(source, chosen_orientation(exif), thorough)
    loader.add_used(as_list(train), as_list(val), training, trained_on)
    for name in source.splits if others else ():
        if name not in loader.read:
            loader.add_other(name)
    note_unread(source, loader.read, loader.dataset.report)
    return loader.dataset


class _Loader:
    def __init__(self, source: Source, exif: str | None, thorough: bool) -> None:
        self.source, self.exif, self.thorough = source, exif, thorough
        self.dataset = Dataset(source.format, deepcopy(source.report))
        self.read: dict[str, Split] = {}
        self.train = Split([], {})
        self.copies = CopyFinder()

    def add_used(
        self, train: list[str], val: list[str], training: bool, trained_on: Mapping[str, str] | None
    ) -> None:
        dataset, report = self.dataset, self.dataset.report
        both_named = bool(train and val)
        only_detected = bool(val) and not training  # such as COCO's test-dev, which has no labels
        train, val = choose(self.source.splits, train, val, training)
        named = {key: names for key, names in (("train", train), ("val", val)) if names}
        splits = {
            key: merge([self._read(n, report) for n in names]) for key, names in named.items()
        }
        origins = {key: " + ".join(names) for key, names in named.items()}
        relatives: dict[str, list[Sample]] = {}
        if not val:
            whole = splits["train"]
            dataset.held_out = training or trained_on is None or shares_images(whole, trained_on)
            splits["train"], splits["val"] = hold_out(whole) if dataset.held_out else (whole, whole)
            origin = origins["train"]
            origins["val"] = f"held out of {origin}" if dataset.held_out else origin
            relatives = {"train": splits["val"].samples, "val": splits["train"].samples}
        if training:
            wait = len(splits["train"].samples) > _MAX_COMPARED_TO_NOTE and not self.thorough
            finder = None if both_named and wait else self.copies
            self.train = without_overlap(splits["train"], splits["val"], both_named, finder, report)
            splits["train"] = self.train
        else:
            splits.pop("train", None)

        classes = _merge_classes(list(splits.values()))
        for key, split in splits.items():
            result = self._clean(origins[key], split, classes, report, relatives.get(key, ()))
            dataset.splits[key] = result
        if not report.errors:
            _check_coverage(dataset, only_detected)

    def add_other(self, name: str) -> None:
        dataset, report = self.dataset, Report()
        split = self._read(name, report)
        classes = list(dict.fromkeys([*dataset.splits["train"].classes, *split.classes]))
        result = self._clean(name, split, classes, report)
        if report.errors:
            dataset.unusable.append(name)
        else:
            dataset.splits[f"original_{name}" if name in dataset.splits else name] = result
        if self.thorough and role(name) == "test":
            for image, original in sorted(find_copies(split, self.train, self.copies).items()):
                kind = "Images that are training images too, so AP will flatter the model"
                report.note(kind, f"{image}, a copy of {original}")
        for kind, places in (report.errors | report.notes).items():
            # trainval repeats what has been said of train and val.
            known = {*dataset.report.notes.get(kind, ()), *dataset.report.errors.get(kind, ())}
            for place in places:
                if place not in known:
                    dataset.report.note(f"In the unused split {name}. {kind}", place)

    def _read(self, name: str, report: Report) -> Split:
        if name not in self.read:
            try:
                split = self.source.splits[name](report)
            except (UserError, OSError) as error:
                report.error("Splits that cannot be read", str(error))
                split = Split([], {})
            split.samples.sort(key=lambda sample: sample.image)
            check_backgrounds(self.source, split, report)
            self.read[name] = split
        return self.read[name]

    def _clean(
        self,
        origin: str,
        split: Split,
        classes: list[str],
        report: Report,
        relatives: Sequence[Sample] = (),
    ) -> CleanSplit:
        records = clean(
            split.samples,
            classes,
            report,
            thorough=self.thorough,
            exif=self.exif,
            relatives=relatives,
        )
        return CleanSplit(origin, records, _class_ids(split, classes))


def _merge_classes(splits: list[Split]) -> list[str]:
    """Classes are matched between splits by name, and ordered by the first id that they have."""
    ids: dict[str, int | None] = {}
    for split in reversed(splits):
        ids |= split.classes
    return sorted(ids, key=lambda name: (ids[name] or 0, name))


def _class_ids(split: Split, classes: list[str]) -> dict[str, int]:
    """A class to which this split's file gives no id gets an unused one."""
    last = max((i for i in split.classes.values() if i is not None), default=0)
    ids = {}
    for name in classes:
        class_id = split.classes.get(name)
        if class_id is None:
            class_id = last = last + 1
        ids[name] = class_id
    return ids


def _check_coverage(dataset: Dataset, may_be_empty: bool) -> None:
    present = {}
    for key, split in dataset.splits.items():
        names = list(split.classes)
        boxes = (box for record in split.records for box in record["annotations"])
        counted = (b for b in boxes if not (b["iscrowd"] or (key == "val" and "difficult" in b)))
        present[key] = {names[box["category_id"]] for box in counted}
        crowds = {
            names[b["category_id"]] for r in split.records for b in r["annotations"] if b["iscrowd"]
        }
        for name in sorted(crowds - present[key]) if key == "train" else ():
            dataset.report.note('Classes with only "iscrowd" boxes, which are not trained on', name)
        if not present[key]:
            hint = "; holding some out takes at least two labelled images" * dataset.held_out
            where = f"{key} ({split.origin}), with {len(split.records):,} images{hint}"
            add = dataset.report.note if may_be_empty else dataset.report.error
            add("Splits with no boxes", where)
    if present.get("train") and (unseen := present["val"] - present["train"]):
        disjoint = unseen == present["val"] and not dataset.held_out
        add = dataset.report.error if disjoint else dataset.report.note
        for name in sorted(unseen):
            add("Classes with validation boxes but no training boxes", name)
