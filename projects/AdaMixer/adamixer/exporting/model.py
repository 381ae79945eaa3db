"""From a config and weights to the contents of an ONNX file that is known to be right."""

import copy
import json
from typing import Any

import onnx
from omegaconf import DictConfig

from ..assembly import trained_model
from ..checkpoints import Checkpoint
from ..errors import UserError
from ..modeling import Detector
from ..modeling.deformable import DeformableConv
from .check import Shape, agrees, open_session, random_images
from .graph import trace

TRACED_SHAPE = (2, 150, 210)
PREPROCESSING = (
    "Resize bilinearly, as Pillow does, so that the short side is min_size, or less if the long "
    "side would exceed max_size. Give uint8 RGB as [batch, height, width, 3]. The graph normalises "
    "and pads. Boxes are x0, y0, x1, y1 in the pixels of the resized image."
)


def checked_shapes(cfg: DictConfig) -> list[Shape]:
    """A photograph at test size, and a batch of small upright images with odd sides."""
    long = min(cfg.test.min_size * 4 // 3, cfg.test.max_size)
    return [(3, 197, 123), (1, cfg.test.min_size, long)]


def onnx_model(cfg: DictConfig, checkpoint: Checkpoint) -> bytes:
    """Raises `UserError` unless ONNX Runtime gives PyTorch's detections at `checked_shapes`."""
    detector = _exportable(cfg, checkpoint)
    backbone = getattr(detector.backbone, "name", type(detector.backbone).__name__)
    refusal = f"This model, with the backbone {backbone}, cannot be exported"
    try:
        model = trace(detector, random_images(TRACED_SHAPE))
        values = _metadata(cfg, checkpoint, detector)
        onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in values.items()})
        contents = model.SerializeToString()
        session = open_session(contents)
        wrong = next((s for s in checked_shapes(cfg) if not agrees(session, detector, s)), None)
    except UserError:
        raise
    except Exception as error:  # the tracer, timm and ONNX Runtime share no base for their errors
        reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise UserError(f"{refusal} with free batch and image size: {reason}") from error
    if wrong:
        batch, height, width = wrong
        raise UserError(
            f"{refusal}: for a batch of {batch} at {width}x{height}, ONNX Runtime's detections are "
            "not PyTorch's. Usually the backbone's code depends on the image size."
        )
    return contents


def _exportable(cfg: DictConfig, checkpoint: Checkpoint) -> Detector:
    if cfg.test.second_look:
        raise UserError(
            "The second look cannot be exported: it crops and resizes outside the model. "
            "Add test.second_look=False."
        )
    if "sampler" in cfg.model.decoder:
        cfg = copy.deepcopy(cfg)
        cfg.model.decoder.sampler = "plain"  # the same values, from an operator that ONNX has
    detector = trained_model(cfg, checkpoint)
    if any(isinstance(module, DeformableConv) for module in detector.modules()):
        raise UserError(
            "Deformable convolution (model.backbone.deformable) cannot be exported. "
            "Train with a plain backbone, such as that of adamixer/r101_3x."
        )
    return detector


def _metadata(cfg: DictConfig, checkpoint: Checkpoint, detector: Detector) -> dict[str, Any]:
    names, ids = checkpoint.classes(detector.classification.num_classes)
    return {
        "class_names": names,
        "category_ids": ids,
        "threshold": cfg.test.score_threshold or checkpoint.threshold,
        "min_size": cfg.test.min_size,
        "max_size": cfg.test.max_size,
        "preprocessing": PREPROCESSING,
    }
