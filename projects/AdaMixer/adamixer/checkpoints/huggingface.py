"""DETR as `transformers` stores it, such as `facebook/detr-resnet-50`."""

import json
from pathlib import Path

import torch
from torch import Tensor

from ..errors import UserError
from .format import Checkpoint
from .naming import COCO_IDS, COCO_NAMES, rename

_RULES = [
    (r"^model\.backbone\.(conv_encoder\.)?model\.", "backbone.body."),
    (r"^model\.input_projection\.", "neck.projection."),
    (r"^model\.query_position_embeddings\.weight", "queries.embeddings"),
    (r"^model\.encoder\.", "neck."),
    (r"^model\.decoder\.layernorm\.", "decoder.norm."),
    (r"^model\.decoder\.", "decoder."),
    (r"\.self_attn\.", ".self_attention.attention."),
    (r"\.self_attn_layer_norm\.", ".self_attention.norm."),
    (r"\.encoder_attn\.", ".cross_attention.attention."),
    (r"\.encoder_attn_layer_norm\.", ".cross_attention.norm."),
    (r"\.o_proj\.", ".out_proj."),
    (r"(\.mlp)?\.fc1\.", ".feed_forward.expand."),
    (r"(\.mlp)?\.fc2\.", ".feed_forward.contract."),
    (r"\.final_layer_norm\.", ".feed_forward.norm."),
    (r"^class_labels_classifier\.", "decoder.classifier."),
    *((rf"^bbox_predictor\.layers\.{i}\.", f"decoder.box_head.{2 * i}.") for i in range(3)),
]
# Settings that change the model's outputs but not the shapes of its weights.
_ASSUMED = {
    "dilation": False,
    "activation_function": "relu",
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
}


def recognises(weights: dict[str, Tensor]) -> bool:
    return "class_labels_classifier.weight" in weights


def convert_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Our names, with every class slot kept."""
    converted = rename(weights, _RULES)
    for key in [key for key in converted if ".q_proj." in key]:
        parts = [key.replace(".q_proj.", f".{letter}_proj.") for letter in "qkv"]
        joined = torch.cat([converted.pop(part) for part in parts if part in converted])
        converted[key.replace(".q_proj.", ".in_proj_")] = joined
    return converted


def convert(weights: dict[str, Tensor], config_file: Path, source: str) -> Checkpoint:
    slots = len(weights["class_labels_classifier.weight"]) - 1
    try:
        config = json.loads(config_file.read_bytes())
        # `transformers` does not store its default names.
        named = config.get("id2label") or {str(slot): f"LABEL_{slot}" for slot in range(slots)}
        labels = [str(named[str(slot)]) for slot in range(slots)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{source} needs its class names in {config_file}: {error}") from error
    for setting, value in _ASSUMED.items():
        if config.get(setting, value) != value:
            raise UserError(f"{source} has {setting}={config[setting]}; only {value} is supported.")

    # COCO's checkpoints have a slot for every raw category id, and 11 were never trained.
    coco = slots > COCO_IDS[-1] and [labels[slot] for slot in COCO_IDS] == COCO_NAMES
    kept = list(COCO_IDS if coco else range(slots))
    converted = convert_weights(weights)
    for key in converted:
        if key.startswith("decoder.classifier."):
            converted[key] = converted[key][[*kept, slots]]
    return Checkpoint(converted, [labels[slot] for slot in kept], kept, source=source)
