"""Choosing what to train and validate on, and holding images out where nothing is set aside."""

import hashlib
import os
from collections.abc import Collection

from ..errors import UserError
from .files import short_names
from .labels import Split, role

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 5000
_PLAIN_NAMES = ("train", "val", "valid", "validation")


def choose(
    names: Collection[str], train: str | None, val: str | None, training: bool
) -> tuple[str | None, str | None]:
    """The splits to read. With no `val`, one is to be held out of `train`."""
    for name in (train, val) if training or val is None else (val,):
        if name is not None and name not in names:
            raise UserError(f"There is no split named {name!r}. The splits: {', '.join(names)}.")
    val = val or _only([name for name in names if name != train], ["val"], "data.val")
    if val and not training:
        return None, val
    others = [name for name in names if name != val]
    train = train or _only(others, ["train", "trainval", None], "data.train")
    if train is None and not training:
        return None, _only(others, ["test"], "data.val")
    if train is None:
        raise UserError(
            f"None of the splits ({', '.join(names)}) is for training. Name one with data.train."
        )
    return train, val


def _only(names: list[str], roles: list[str | None], key: str) -> str | None:
    for wanted in roles:
        found = [name for name in names if role(name) == wanted]
        found = [name for name in found if name.lower() in _PLAIN_NAMES] or found
        if len(found) > 1:
            raise UserError(f"Several splits could be meant ({', '.join(found)}). Set {key}.")
        if found:
            return found[0]
    return None


def hold_out(split: Split) -> tuple[Split, Split]:
    """Training and validation parts that depend on the images' names alone.

    So they are the same on any machine and in any format, and change little when images are added.
    """
    # Roboflow names the augmented copies of an image NAME.rf.HASH; they stay on one side.
    scenes = [name.partition(".rf.")[0] for name in short_names([s.image for s in split.samples])]
    labelled = {scene for scene, sample in zip(scenes, split.samples) if sample.boxes}
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / max(len(scenes), 1))
    held: set[str] = set()
    for group, least in ((labelled, 1), (set(scenes) - labelled, 0)):
        order = sorted(group, key=lambda scene: hashlib.sha256(os.fsencode(scene)).digest())
        held.update(order[: max(least, round(share * len(order)))])
    train, val = Split([], split.classes), Split([], split.classes)
    for scene, sample in zip(scenes, split.samples):
        (val if scene in held else train).samples.append(sample)
    return train, val
