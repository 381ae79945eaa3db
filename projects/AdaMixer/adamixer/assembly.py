"""From a config and weights to a model that is ready to predict or to train."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from .checkpoints import Checkpoint, load_backbone, load_head, load_weights, read_checkpoint, trusted_config
from .config import build, differences, get_config, plain
from .config.checks import check_sizes
from .config.overrides import leaves
from .errors import UserError
from .modeling import Detector

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

# These may differ between a config and a checkpoint: they do not change what the weights compute,
# or loading the weights checks them.
_HARMLESS = {
    "objective",
    "classification",
    "frozen",
    "freeze_stem",
    "batch_norm",
    "dropout",
    "drop_path_rate",
    "sampler",
    "alternate",
    "adaptive_sampling",
    "adaptive_mixing",
}


def config_and_weights(
    config: PathLike | None, weights: PathLike | None, overrides: Sequence[str]
) -> tuple[DictConfig, Checkpoint]:
    """For prediction and evaluation. Either of the two may supply the other."""
    if config is None:
        if not weights:
            raise UserError("Give a config, or a checkpoint that holds one.")
        checkpoint = read_checkpoint(weights)
        return get_config(trusted_config(checkpoint), overrides), checkpoint

    cfg = get_config(config, overrides)
    source = cfg.train.init_checkpoint if weights is None else weights
    if not source:
        raise UserError(
            f"{config} comes with no trained weights. Give a checkpoint as train.init_checkpoint, "
            "or as `weights` in predictor_config."
        )
    checkpoint = read_checkpoint(source)
    if checkpoint.class_names is not None:
        cfg.model.classification.num_classes = len(checkpoint.class_names)
    if checkpoint.config is not None:
        _require_same_model(plain(cfg.model), checkpoint)
        stored = checkpoint.config.get("model", {})
        for name in ("pixel_mean", "pixel_std"):
            if cfg.model.get(name) is None and name in stored:
                cfg.model[name] = [float(value) for value in stored[name]]
    _take_derived(cfg, checkpoint)
    return cfg, checkpoint


def _take_derived(cfg: DictConfig, checkpoint: Checkpoint) -> None:
    """What the config leaves to the training data, the checkpoint remembers."""
    for key in ("model.queries.count", "test.min_size", "test.max_size"):
        if OmegaConf.select(cfg, key) is None:
            stored = dict(leaves(checkpoint.config or {})).get(key)
            if not isinstance(stored, int):
                raise UserError(f"Set {key}: neither the config nor {checkpoint.source} has it.")
            OmegaConf.update(cfg, key, stored)
    check_sizes(cfg)


def _require_same_model(model: dict[str, Any], checkpoint: Checkpoint) -> None:
    """Weights can fit a model that computes something else, such as one with other heads."""
    assert checkpoint.config is not None
    for key, (given, stored) in differences(model, checkpoint.config.get("model"), "model").items():
        if key == "model.backbone.name":  # the tag only names the weights that training began with
            given, stored = (str(name).split(".")[0] for name in (given, stored))
        # None stands for a default, or for a part whose absence loading the weights will catch.
        if None not in (given, stored) and given != stored and not _HARMLESS & set(key.split(".")):
            raise UserError(
                f"{checkpoint.source} was trained with {key}={stored}, but the config has {given}. "
                "Leave the config out to use the checkpoint's own."
            )


def trained_model(cfg: DictConfig, checkpoint: Checkpoint) -> Detector:
    model = build(cfg.model)
    load_weights(model, checkpoint, cfg.train.new_modules)
    return model.eval()


def initialise(model: Detector, cfg: DictConfig, class_names: list[str]) -> None:
    """Load the weights that a new run starts from."""
    if cfg.train.init_checkpoint:
        checkpoint = read_checkpoint(cfg.train.init_checkpoint)
        load_weights(model, checkpoint, cfg.train.new_modules, class_names)
        return
    backbone = model.backbone
    if cfg.train.backbone_weights == "random" and any(
        not parameter.requires_grad for parameter in backbone.parameters()
    ):
        logger.warning(
            "Frozen layers of a random backbone stay random. To train from scratch, set "
            "model.backbone.freeze_stem=False model.backbone.batch_norm=train."
        )
    load_backbone(backbone, cfg.train.backbone_weights)
    if cfg.train.head_weights:
        load_head(model, cfg.train.head_weights, class_names)


def describe(model: Detector, cfg: DictConfig) -> dict[str, Any]:
    """What a checkpoint stores so that the file alone rebuilds the model and its preprocessing."""
    pixels = {name: getattr(model, name).flatten().tolist() for name in ("pixel_mean", "pixel_std")}
    return {"model": {**plain(cfg.model), **pixels}, "test": plain(cfg.test)}
