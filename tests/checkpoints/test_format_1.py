"""What users stored in format 1 must keep opening.

format_1.json has the configs, names and shapes of that format's checkpoints, and what they computed
with weights that follow from their names. Never regenerate it: migrate in `Checkpoint.from_dict`.
"""

import json
from pathlib import Path

import pytest
import torch
from detectron2.engine import DefaultPredictor

from adamixer import predictor_config
from parity import synthetic

STORED = json.loads(Path(__file__).with_name("format_1.json").read_text())


def detect(checkpoint, path):
    shapes = checkpoint["model"].items()
    weights = {name: torch.from_numpy(synthetic.tensor(name, shape, 0)) for name, shape in shapes}
    torch.save({**checkpoint, "model": weights}, path)
    predictor = DefaultPredictor(predictor_config(weights=path, overrides=["train.device=cpu"]))
    found = predictor(synthetic.images()[0])["instances"][:3]
    return torch.cat([found.pred_boxes.tensor / 100, found.scores[:, None]], 1).flatten().tolist()


@pytest.mark.parametrize("name", STORED)
def test_it_gives_the_same_detections(name, tmp_path):
    found = detect(STORED[name]["checkpoint"], tmp_path / "model.pth")
    assert found == pytest.approx(STORED[name]["detections"], abs=1e-3) and len(found) == 15
