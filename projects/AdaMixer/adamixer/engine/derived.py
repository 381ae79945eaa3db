"""Settings that a config leaves as None, for the training data to decide."""

import logging
import math

import numpy as np
from detectron2.structures import BoxMode
from omegaconf import DictConfig

logger = logging.getLogger(__name__)

SMALL_OBJECT = 24  # pixels across: shrink images no further than this
TINY_OBJECT = 16  # and enlarge them to reach this
# The side of a square of the same area: the least, the least to shrink to, and the most.
IMAGE_SIDES = (160, 224, 512)
QUERIES = (30, 900)


def derive_settings(cfg: DictConfig, records: list[dict]) -> None:
    derived = []
    if cfg.model.queries.count is None:
        cfg.model.queries.count = query_count(records)
        derived.append(f"model.queries.count={cfg.model.queries.count}")
    if cfg.test.min_size is None:
        cfg.test.min_size = min(short_side(records), cfg.test.max_size or math.inf)
        derived.append(f"test.min_size={cfg.test.min_size}")
    if cfg.test.max_size is None:
        cfg.test.max_size = long_side(records, cfg.test.min_size)
        derived.append(f"test.max_size={cfg.test.max_size}")
    if derived:
        logger.info(f"From the training data: {' '.join(derived)}")


def query_count(records: list[dict]) -> int:
    """Room for a crowded image's objects, and as many guesses again."""
    crowded = np.quantile([len(record["annotations"]) for record in records], 0.99, method="higher")
    return int(np.clip(10 * math.ceil(2 * crowded / 10), *QUERIES))


def short_side(records: list[dict]) -> int:
    """Small images train fast, so take the smallest that still show the small objects."""
    sides = np.sort([(record["width"], record["height"]) for record in records])
    classes, shares = [], []
    for record, short in zip(records, sides[:, 0]):
        for each in record["annotations"]:
            _, _, w, h = BoxMode.convert(each["bbox"], each["bbox_mode"], BoxMode.XYWH_ABS)
            classes.append(each["category_id"])
            shares.append(math.sqrt(w * h) / short)
    # AP weighs classes equally, so a rare class of small objects counts in full.
    weights = 1 / np.bincount(classes)[classes]
    order = np.argsort(shares)
    small = shares[order[np.searchsorted(weights[order].cumsum(), 0.2 * weights.sum())]]

    own, aspect = np.median(sides[:, 0]), np.median(sides[:, 1] / sides[:, 0])
    least, modest, most = np.array(IMAGE_SIDES) / np.sqrt(aspect)
    side = np.clip(own, TINY_OBJECT / small, SMALL_OBJECT / small)
    return max(32 * round(np.clip(side, np.clip(own, least, modest), most) / 32), 32)


def long_side(records: list[dict], short: int) -> int:
    """Enough for an image twice as long as it is high, and for nine in ten of these."""
    sides = np.sort([(record["width"], record["height"]) for record in records])
    return 32 * math.ceil(short * max(np.quantile(sides[:, 1] / sides[:, 0], 0.9), 2) / 32)
