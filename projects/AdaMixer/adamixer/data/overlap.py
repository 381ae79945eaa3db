"""Keeping validation images out of training."""

import hashlib
import os
from functools import cache
from pathlib import Path

from .labels import Split
from .report import Report


def without_overlap(train: Split, val: Split, both_named: bool, report: Report) -> Split:
    """`train` without the files of `val` or copies of them, unless the user named both splits."""
    same, copied = _same_files(train, val), _copies(train, val)
    # Nobody copies a whole training split by accident: it is to see whether a model can fit it.
    meant = len(copied) == len({sample.image for sample in train.samples})
    left_out = set() if both_named else same if meant else same | copied
    for image in sorted(same | copied):
        outcome = "left out of training" if image in left_out else "so AP will flatter the model"
        report.note(f"Training images that are validation images too, {outcome}", image)
    kept = [sample for sample in train.samples if sample.image not in left_out]
    if train.samples and not kept:
        kind = "Splits that hold only validation images; set data.train and data.val to allow it"
        report.error(kind, f"that of {train.samples[0].source}")
    return Split(kept, train.classes)


def _same_files(train: Split, val: Split) -> set[str]:
    real_folder = cache(os.path.realpath)

    def identity(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else f"{real_folder(folder)}/{name}"

    in_val = {identity(sample.image) for sample in val.samples}
    return {sample.image for sample in train.samples if identity(sample.image) in in_val}


def _copies(train: Split, val: Split) -> set[str]:
    """Training images with a validation image's bytes. The dearer tests get fewer files."""
    ours, theirs = (
        {sample.image for sample in split.samples if os.path.isfile(sample.image)}
        for split in (train, val)
    )
    for test in (os.path.getsize, _middle, _digest):
        marks = {image: test(image) for image in ours | theirs}
        common = {marks[image] for image in ours} & {marks[image] for image in theirs}
        ours, theirs = ({i for i in images if marks[i] in common} for images in (ours, theirs))
    return ours


def _middle(path: str) -> int:
    """Tells most uncompressed images apart, whose lengths are all the same."""
    with open(path, "rb") as file:
        file.seek(os.path.getsize(path) // 2)
        return hash(file.read(4096))


def _digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
