"""The `.pth` files that AdaMixer's authors published."""

from typing import Any

from torch import Tensor

from .format import Checkpoint
from .naming import COCO_IDS, COCO_NAMES, rename

RULES = [
    (r"^backbone\.", "backbone.body."),
    (r"^neck\.lateral_convs\.(\d)\.conv\.", r"neck.projections.\1."),
    (r"^neck\.gn_out\.", "neck.norm."),
    (r"^rpn_head\.init_content_features\.weight", "queries.embeddings"),
    (r"^roi_head\.bbox_head\.", "decoder.stages."),
    (r"\.iof_tau", ".attention.tau"),
    (r"\.attention\.attn\.", ".attention.attention."),
    (r"\.attention_norm\.", ".attention.norm."),
    (r"\.sampling_n_mixing\.sampling_offset_generator\.0\.", ".points.generator."),
    (r"\.sampling_n_mixing\.adaptive_mixing\.parameter_generator\.0\.", ".mixing.generator."),
    (r"\.sampling_n_mixing\.adaptive_mixing\.out_proj\.", ".mixing.output."),
    (r"\.sampling_n_mixing\.norm\.", ".mixing_norm."),
    (r"\.ffn\.layers\.0\.0\.", ".feed_forward.expand."),
    (r"\.ffn\.layers\.1\.", ".feed_forward.contract."),
    (r"\.ffn_norm\.", ".feed_forward.norm."),
    (r"\.cls_fcs\.", ".class_head."),
    (r"\.fc_cls\.", ".classifier."),
    (r"\.reg_fcs\.", ".box_head."),
    (r"\.fc_reg\.", ".box_update."),
]


def recognises(weights: dict[str, Tensor]) -> bool:
    return "rpn_head.init_content_features.weight" in weights


def convert(weights: dict[str, Tensor], meta: Any, source: str) -> Checkpoint:
    converted = rename(weights, RULES)
    converted.pop("rpn_head.init_proposal_bboxes.weight", None)  # a constant: the whole image
    classes = len(converted.get("decoder.stages.0.classifier.bias", ()))
    names = meta.get("CLASSES") if isinstance(meta, dict) else None
    if isinstance(names, list | tuple) and len(names) == classes and list(names) != COCO_NAMES:
        return Checkpoint(converted, [str(name) for name in names], source=source)
    if classes == len(COCO_NAMES):
        return Checkpoint(converted, list(COCO_NAMES), list(COCO_IDS), source=source)
    return Checkpoint(converted, source=source)
