"""Settings that a config leaves as None, for the training data to decide."""

import logging
import math

import numpy as np
from detectron2.structures import BoxMode
from omegaconf import DictConfig, OmegaConf

from ..config.overrides import leaves
from ..data.loader import SAMPLE
from ..modeling.vit import TOKEN
from .budget import Budget

logger = logging.getLogger(__name__)

SMALL_OBJECT = 24  # pixels across: shrink images no further than this
TINY_OBJECT = 16  # and enlarge them to reach this
# The side of a square of the same area: the least, the least to shrink to, and the most.
IMAGE_SIDES = (160, 224, 512)
QUERIES = (30, 900)
DERIVED = (
    *("model.queries.count", "model.frozen", "test.min_size", "test.max_size"),
    *("data.views", "data.repeats"),
)


def derive_settings(cfg: DictConfig, records: list[dict], stored: dict | None = None) -> None:
    """`stored` is the config of the run that is resumed: its choices stand."""
    open_keys = [key for key in DERIVED if OmegaConf.select(cfg, key) is None]
    before = dict(leaves(stored or {}))
    for key in open_keys:
        OmegaConf.update(cfg, key, before.get(key))
    if cfg.model.queries.count is None:
        cfg.model.queries.count = query_count(records)
    budgeted = "data.views" in open_keys or "model.frozen" in open_keys
    budget = Budget.of(cfg, len(records)) if budgeted and not stored else None
    if cfg.test.min_size is None:
        side = affordable_side(records, budget.side) if budget else short_side(records)
        cfg.test.min_size = min(side, cfg.test.max_size or math.inf)
    if cfg.test.max_size is None:
        cfg.test.max_size = long_side(records, cfg.test.min_size)
    if budget:
        _spend(cfg, budget, records)
    if open_keys:
        values = (f"{key}={OmegaConf.select(cfg, key)}" for key in open_keys)
        basis = "the training data, the run's length and the device" if budgeted else "the data"
        logger.info(f"From {basis}: {' '.join(values)}")


def _spend(cfg: DictConfig, budget: Budget, records: list[dict]) -> None:
    if cfg.model.frozen is None:
        cfg.model.frozen = [] if budget.trains_backbone else ["backbone"]
    short, aspects = cfg.test.min_size, _aspects(records)
    pixels = np.mean(np.minimum(short**2 * aspects, cfg.test.max_size**2 / aspects))
    views, repeats = budget.views(float(pixels), cfg.data.cache_gb * 1e9)
    if "backbone" not in cfg.model.frozen:  # nothing is cached, so no view is shown twice
        views, repeats = min(len(records), SAMPLE, views), 1
    cfg.data.views = views if cfg.data.views is None else cfg.data.views
    cfg.data.repeats = cfg.data.repeats or repeats


def query_count(records: list[dict]) -> int:
    """Room for a crowded image's objects, and as many guesses again."""
    crowded = np.quantile([len(record["annotations"]) for record in records], 0.99, method="higher")
    return int(np.clip(10 * math.ceil(2 * crowded / 10), *QUERIES))


def _aspects(records: list[dict]) -> np.ndarray:
    """Each image's long side over its short one."""
    sides = np.sort([(record["width"], record["height"]) for record in records])
    return sides[:, 1] / sides[:, 0]


def _typical(records: list[dict]) -> tuple[float, float, float]:
    """A typical image's short side and aspect, and a small object's side as a share of it."""
    shorts = [min(record["width"], record["height"]) for record in records]
    classes, shares = [], []
    for record, short in zip(records, shorts):
        for each in record["annotations"]:
            _, _, w, h = BoxMode.convert(each["bbox"], each["bbox_mode"], BoxMode.XYWH_ABS)
            classes.append(each["category_id"])
            shares.append(math.sqrt(w * h) / short)
    # AP weighs classes equally, so a rare class of small objects counts in full.
    weights = 1 / np.bincount(classes)[classes]
    order = np.argsort(shares)
    small = shares[order[np.searchsorted(weights[order].cumsum(), 0.2 * weights.sum())]]
    return float(np.median(shorts)), float(np.median(_aspects(records))), small


def _rounded(side: float) -> int:
    return max(32 * round(side / 32), 32)


def short_side(records: list[dict]) -> int:
    """Small images train fast, so take the smallest that still show the small objects."""
    own, aspect, small = _typical(records)
    least, modest, most = np.array(IMAGE_SIDES) / np.sqrt(aspect)
    side = np.clip(own, TINY_OBJECT / small, SMALL_OBJECT / small)
    return _rounded(np.clip(side, np.clip(own, least, modest), most))


def affordable_side(records: list[dict], most: float) -> int:
    """For a transformer: large enough that small objects span tokens, if the budget allows."""
    own, aspect, small = _typical(records)
    side = min(max(own, 2 * TOKEN / small), 3 * TOKEN / small)
    least, most = np.array([min(max(own, 224), 320), most]) / np.sqrt(aspect)
    return _rounded(np.clip(side, least, most))


def long_side(records: list[dict], short: int) -> int:
    """Enough for an image twice as long as it is high, and for nine in ten of these."""
    return 32 * math.ceil(short * max(np.quantile(_aspects(records), 0.9), 2) / 32)
