import json
import shutil

import cv2
import pytest
import torch
from detectron2.engine import DefaultPredictor

from adamixer import predictor_config
from adamixer.errors import UserError
from support import TINY_ADAMIXER, assert_same_detections, train


@pytest.fixture
def image(shapes):
    return cv2.imread(str(shapes / "valid/valid_0001.png"))


@pytest.mark.parametrize("extra", [[], ["test.min_size=96"], ["test.second_look=True"]])
def test_the_stock_predictor_gives_evaluations_detections(trained, shapes, image, tmp_path, extra):
    weights = shutil.copy(trained / "model_final.pth", tmp_path / "the file #1? alone.pth")
    settings = [f"data.root={shapes}", f"train.output_dir={tmp_path}", *extra]
    train("--eval-only", f"train.init_checkpoint={weights}", *settings)
    results = json.loads((tmp_path / "coco_instances_results.json").read_text())
    expected = [result for result in results if result["image_id"] == 1]

    predictor = DefaultPredictor(predictor_config(weights=weights, overrides=extra))
    found = predictor(image)["instances"].to("cpu")
    assert predictor.metadata.thing_classes == ["circle", "square", "triangle"]
    assert len(found) == len(expected) > 0
    assert (found.pred_classes + 1).tolist() == [result["category_id"] for result in expected]
    assert found.scores.tolist() == pytest.approx([result["score"] for result in expected])
    xywh = torch.tensor([result["bbox"] for result in expected])
    torch.testing.assert_close(found.pred_boxes.tensor[:, 2:], xywh[:, :2] + xywh[:, 2:])


def test_a_config_takes_its_classes_from_the_checkpoint(trained, image):
    weights, overrides = trained / "model_final.pth", [*TINY_ADAMIXER, "test.min_size=64"]
    alone = DefaultPredictor(predictor_config(weights=weights))
    both = DefaultPredictor(predictor_config("adamixer/r50_1x", weights, overrides))
    assert_same_detections(alone(image)["instances"], both(image)["instances"])


def test_the_score_threshold(trained, image):
    weights = trained / "model_final.pth"
    everything = DefaultPredictor(predictor_config(weights=weights))(image)["instances"]
    assert len(everything) == 10
    threshold = everything.scores[3:5].mean().item()
    cfg = predictor_config(weights=weights, overrides=[f"test.score_threshold={threshold}"])
    assert_same_detections(DefaultPredictor(cfg)(image)["instances"], everything[:4])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.decoder.heads=4", "trained with model.decoder.heads=2"),
        ("model.decoder.sinusoid=False", "trained with model.decoder.sinusoid=True"),
    ],
)
def test_a_config_for_another_model_is_refused(trained, override, message):
    with pytest.raises(UserError, match=message):
        predictor_config("adamixer/r50_1x", trained / "model_final.pth", [*TINY_ADAMIXER, override])


def test_a_random_model_never_predicts(trained, tmp_path):
    for weights in (None, ""):
        with pytest.raises(UserError, match="no trained weights"):
            predictor_config("adamixer/r50_1x", weights)
    torch.save({"model": {"other": torch.ones(1)}}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="does not say which model"):
        predictor_config(weights=tmp_path / "other.pth")
    with pytest.raises(UserError, match="do not fit"):
        DefaultPredictor(predictor_config("adamixer/r50_1x", tmp_path / "other.pth", TINY_ADAMIXER))
    cfg = predictor_config(weights=trained / "model_final.pth")
    cfg.MODEL.WEIGHTS = str(tmp_path / "other.pth")
    with pytest.raises(UserError, match="pass `weights`"):
        DefaultPredictor(cfg)


def test_outputs_that_are_not_finite_are_an_error(trained, image):
    stored = torch.load(trained / "model_final.pth", weights_only=True)
    stored["model"]["decoder.stages.0.box_update.bias"].fill_(1e4)
    torch.save(stored, path := trained.parent / "overflowing.pth")
    with pytest.raises(UserError, match="not finite"):
        DefaultPredictor(predictor_config(weights=path))(image)
