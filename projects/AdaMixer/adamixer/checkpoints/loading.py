"""Putting weights into a model. Whatever does not fit is an error, never a random layer."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import timm
from torch import Tensor, nn

from ..errors import UserError
from ..modeling import DetailedViT, Detector, TimmBackbone
from .format import Checkpoint
from .sources import read_checkpoint, read_file, weights_in

logger = logging.getLogger(__name__)

PRETRAINED_HEAD = Path(__file__).with_name("quick_head.safetensors")
# These have a row for each class, and then one for the background where the model has it.
_CLASS_LAYER = re.compile(r"\.(classifier\.(weight|bias)|class_embedding)$")


def load_weights(
    model: Detector,
    checkpoint: Checkpoint,
    new_modules: Sequence[str] = (),
    class_names: list[str] | None = None,
) -> None:
    """Load every weight of the model from the checkpoint.

    Args:
        new_modules: modules that keep their initial values if the checkpoint has none of theirs.
        class_names: the classes that training is about to use. Rows of the class layers follow
            their names, and the rest restart.
    """
    own, weights = _learned(model.state_dict()), _learned(checkpoint.model)
    if class_names is not None and class_names != checkpoint.class_names:
        weights = _adapt_classes(model, own, weights, checkpoint, class_names)
    for module in new_modules:
        fresh = {key: value for key, value in own.items() if key.startswith(f"{module}.")}
        if fresh and not any(key.startswith(f"{module}.") for key in weights):
            logger.warning(f"{module} is new: it keeps its initial values.")
            weights.update(fresh)
    _load_exactly(model, own, weights, checkpoint.source)
    logger.info(f"Loaded {checkpoint.source}.")


def load_head(model: Detector, source: str, class_names: list[str]) -> None:
    """Load all but the backbone. `source` is `pretrained` for the package's own, or a file."""
    checkpoint = read_checkpoint(PRETRAINED_HEAD if source == "pretrained" else source)
    own = _learned(model.state_dict())
    kept = {key: value for key, value in own.items() if not is_in_head(key)}
    head = {key: value for key, value in checkpoint.model.items() if is_in_head(key)}
    # Rows of classes that it was pre-trained on would disturb the probe's fit, whatever their name.
    unnamed = replace(checkpoint, class_names=[])
    weights = _adapt_classes(model, own, head, unnamed, class_names)
    _load_exactly(model, own, {**kept, **weights}, checkpoint.source)
    logger.info(f"Loaded the {source} head.")


def is_in_head(key: str) -> bool:
    """Whether a weight carries over from pre-training."""
    return not key.startswith(("backbone.", "decoder.probe."))


def load_backbone(backbone: nn.Module, source: str) -> None:
    """`source` is `imagenet` for the hub's weights of that name, `random`, or a file.

    A folder has a file for each of the backbone's timm models, named as the model is.
    """
    if source == "random":
        logger.info("The backbone starts from random weights.")
        return
    parts = [part for part in backbone.modules() if isinstance(part, TimmBackbone | DetailedViT)]
    for part in parts:
        file = None if source == "imagenet" else _backbone_file(part.name, source, len(parts))
        try:
            overlay = file and {"state_dict": _whole_timm_model(part.name, file)}
            pretrained = part.create(pretrained=True, pretrained_cfg_overlay=overlay)
        except UserError:
            raise
        except Exception as error:  # neither timm nor the hub's client has a base for its errors
            raise UserError(
                f"Cannot load {file or 'the hub'}'s weights for {part.name}: {str(error)[:300]}\n"
                "Set train.backbone_weights to a file of that model's weights, or to random."
            ) from error
        own = _learned(part.body.state_dict())
        offsets = {key: value for key, value in own.items() if ".conv_offset." in key}
        _load_exactly(part.body, own, {**offsets, **_learned(pretrained.state_dict())}, source)
        logger.info(f"Loaded {part.name} from {file or 'the hub'}.")


def _backbone_file(name: str, source: str, models: int) -> Path:
    path = Path(source).expanduser()
    if path.is_file() and models == 1:
        return path
    if not path.exists():
        raise UserError(
            f"train.backbone_weights is imagenet, random, a file or a folder, not {source!r}."
        )
    for file in (path / f"{name}.safetensors", path / f"{name}.pth"):
        if file.is_file():
            return file
    raise UserError(
        f"train.backbone_weights must be a folder that holds {name}.safetensors or {name}.pth."
    )


def _whole_timm_model(name: str, file: Path) -> dict[str, Tensor]:
    """The file's weights, if they are all of this model's and no others. Any classifier will do.

    timm checks nothing when it loads a feature extractor, so the whole model is loaded first.
    """
    blank = timm.create_model(name)
    classifier = f"{blank.pretrained_cfg['classifier']}."
    weights = weights_in(read_file(file), file)
    weights = {key: value for key, value in weights.items() if not key.startswith(classifier)}
    weights.update({k: v for k, v in blank.state_dict().items() if k.startswith(classifier)})
    overlay = {"state_dict": weights}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()


def _learned(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without batch norm's step counter, which affects nothing and which many files lack."""
    return {key: value for key, value in weights.items() if "num_batches_tracked" not in key}


def _load_exactly(
    module: nn.Module, own: dict[str, Tensor], weights: dict[str, Tensor], source: str
) -> None:
    problems = {
        "missing": [key for key in own if key not in weights],
        "not in the model": [key for key in weights if key not in own],
        "of another shape": [
            f"{key} is {list(value.shape)}, not {list(own[key].shape)}"
            for key, value in weights.items()
            if key in own and value.shape != own[key].shape
        ],
        "not finite": [key for key, value in weights.items() if not value.isfinite().all()],
    }
    lines = [
        f"  {len(keys)} {kind}: {'; '.join(keys[:3])}" for kind, keys in problems.items() if keys
    ]
    if lines:
        if not own.keys() & weights.keys():
            lines.append("No name matches. A backbone's weights go in train.backbone_weights.")
        raise UserError("\n".join([f"The weights in {source} do not fit this model:", *lines]))
    module.load_state_dict(weights, strict=False)


def _adapt_classes(
    model: Detector,
    own: dict[str, Tensor],
    weights: dict[str, Tensor],
    checkpoint: Checkpoint,
    names: list[str],
) -> dict[str, Tensor]:
    keys = [key for key in own if _CLASS_LAYER.search(key) and key in weights]
    keys = [key for key in keys if len(own[key]) == model.classification.width]  # not objectness
    if checkpoint.class_names is None and all(own[k].shape == weights[k].shape for k in keys):
        logger.info(f"{checkpoint.source} names no classes; its rows are taken in order.")
        return weights
    old_rows = {name: row for row, name in enumerate(checkpoint.class_names or [])}
    kept = {row: old_rows[name] for row, name in enumerate(names) if name in old_rows}
    adapted = dict(weights)
    for key in keys:
        if len(kept) < len(names) and not model.get_parameter(key).requires_grad:
            raise UserError(
                f"The data has classes that {checkpoint.source} lacks, but model.frozen keeps "
                f"{key} from learning them. Fine-tune the detector on this data first."
            )
        if weights[key].shape[1:] == own[key].shape[1:] and len(weights[key]) >= len(old_rows):
            adapted[key] = own[key].clone()
            background = {-1: -1} if len(own[key]) > len(names) else {}
            for new, old in {**kept, **background}.items():
                adapted[key][new] = weights[key][old]
    if checkpoint.class_names != []:
        logger.info(
            f"Class layers adapted to {len(names)} classes: {len(kept)} keep their rows by name, "
            f"and {len(names) - len(kept)} restart."
        )
    return adapted
