"""What may change when a run resumes."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..config import differences, plain
from ..data import Data
from ..errors import UserError

logger = logging.getLogger(__name__)

_APPLIED = (
    *("train.epochs", "train.max_iter", "train.max_minutes", "train.max_skipped"),
    *("optimizer.lr", "train.base_lr", "lr_multiplier.", "train.warmup_steps", "train.clip_norm"),
    *("train.evaluations", "train.eval_period", "train.patience", "train.log_period"),
    *("train.checkpoint_", "train.keep_checkpoints"),
    *("train.device", "train.precision", "train.compile", "test.compile"),
    *("train.images_per_pass", "data.workers", "data.cache"),
)
# Files may have moved. The starting weights are not read again, and the data is compared itself.
_IGNORED = (
    *("train.output_dir", "train.init_checkpoint", "train.backbone_weights"),
    *("data.root", "data.train", "data.val"),
)


def run_identity(cfg: DictConfig, data: Data) -> dict[str, Any]:
    """Stored with each checkpoint, to compare on resuming."""
    digest = hashlib.sha256(json.dumps(data.class_names).encode())
    for split in (data.train, data.val):
        for record in split:
            objects = [(each["category_id"], list(each["bbox"])) for each in record["annotations"]]
            digest.update(json.dumps([Path(record["file_name"]).name, objects]).encode())
        digest.update(b"\n")
    return {"config": plain(cfg), "data": digest.hexdigest()}


def check_same_run(stored: dict[str, Any], now: dict[str, Any], source: str) -> None:
    way_out = f"or start a new run from it with train.init_checkpoint={source}"
    if stored["data"] != now["data"]:
        raise UserError(
            f"The images, labels or splits are not those that {source} was trained on. Give the "
            f"same data settings, {way_out}."
        )
    changes = {
        key: f"{key} was {old}, and is now {new}"
        for key, (old, new) in differences(stored["config"], now["config"]).items()
        if not key.startswith(_IGNORED)
    }
    refused = [text for key, text in changes.items() if not key.startswith(_APPLIED)]
    if refused:
        raise UserError(
            f"A resumed run cannot take these changes: {'; '.join(refused)}. Give the same config "
            f"and overrides, or the folder's config.yaml, {way_out}."
        )
    for text in changes.values():
        logger.info(f"Applying a change: {text}.")
