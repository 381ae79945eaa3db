import json
import pickle
import shutil
import subprocess
import sys

import cv2
import pytest
import torch
from detectron2.engine import DefaultPredictor

from adamixer import Predictor, predictor_config
from adamixer.errors import UserError
from support import GOOD_AP, TINY_ADAMIXER, assert_same_detections, score, train


@pytest.fixture
def image(shapes):
    return cv2.imread(str(shapes / "valid/valid_0001.png"))


@pytest.mark.parametrize("extra", [[], ["test.min_size=96"], ["test.second_look=True"]])
def test_the_stock_predictor_gives_evaluations_detections(trained, shapes, image, tmp_path, extra):
    weights = shutil.copy(trained / "model_final.pth", tmp_path / "the file #1? alone.pth")
    settings = [f"data.root={shapes}", f"train.output_dir={tmp_path}", *extra]
    train("--eval-only", f"train.init_checkpoint={weights}", *settings)
    assert extra or score(tmp_path) > GOOD_AP
    results = json.loads((tmp_path / "coco_instances_results.json").read_text())
    expected = [result for result in results if result["image_id"] == 1]

    predictor = DefaultPredictor(predictor_config(weights=weights, overrides=extra))
    found = predictor(image)["instances"].to("cpu")
    assert predictor.metadata.thing_classes == ["circle", "square", "triangle"]
    assert len(found) == len(expected) > 0 and found.scores[0] > 0.1  # untrained, it is about 0.01
    assert (found.pred_classes + 1).tolist() == [result["category_id"] for result in expected]
    assert found.scores.tolist() == pytest.approx([result["score"] for result in expected])
    xywh = torch.tensor([result["bbox"] for result in expected])
    torch.testing.assert_close(found.pred_boxes.tensor[:, 2:], xywh[:, :2] + xywh[:, 2:])


def test_a_config_takes_its_classes_from_the_checkpoint(short_run, image):
    weights, overrides = short_run / "model_final.pth", [*TINY_ADAMIXER, "test.min_size=64"]
    alone = DefaultPredictor(predictor_config(weights=weights))
    both = DefaultPredictor(predictor_config("adamixer/r50_1x", weights, overrides))
    assert_same_detections(alone(image)["instances"], both(image)["instances"])


def test_the_score_threshold(short_run, image):
    weights = short_run / "model_final.pth"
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
def test_a_config_for_another_model_is_refused(short_run, override, message):
    with pytest.raises(UserError, match=message):
        predictor_config(
            "adamixer/r50_1x", short_run / "model_final.pth", [*TINY_ADAMIXER, override]
        )


def test_a_random_model_never_predicts(short_run, tmp_path):
    for weights in (None, ""):
        with pytest.raises(UserError, match="no trained weights"):
            predictor_config("adamixer/r50_1x", weights)
    torch.save({"model": {"other": torch.ones(1)}}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="does not say which model"):
        predictor_config(weights=tmp_path / "other.pth")
    with pytest.raises(UserError, match="do not fit"):
        DefaultPredictor(predictor_config("adamixer/r50_1x", tmp_path / "other.pth", TINY_ADAMIXER))
    cfg = predictor_config(weights=short_run / "model_final.pth")
    cfg.MODEL.WEIGHTS = str(tmp_path / "other.pth")
    with pytest.raises(UserError, match="pass `weights`"):
        DefaultPredictor(cfg)


def test_outputs_that_are_not_finite_are_an_error(short_run, image):
    stored = torch.load(short_run / "model_final.pth", weights_only=True)
    stored["model"]["decoder.stages.0.box_update.bias"].fill_(1e4)
    torch.save(stored, path := short_run.parent / "overflowing.pth")
    with pytest.raises(UserError, match="not finite"):
        DefaultPredictor(predictor_config(weights=path))(image)


def test_a_checkpoints_sizes_win_over_the_configs(short_run):
    given = "adamixer/r50_1x", short_run / "model_final.pth"
    assert predictor_config(*given, TINY_ADAMIXER).INPUT.MIN_SIZE_TEST == 64
    assert predictor_config(*given, [*TINY_ADAMIXER, "test.min_size=96"]).INPUT.MIN_SIZE_TEST == 96


def test_floats_from_0_to_1_are_refused(short_run, image):
    predictor = DefaultPredictor(predictor_config(weights=short_run / "model_final.pth"))
    with pytest.raises(UserError, match="Give uint8"):
        predictor(image.astype("float32") / 255)
    assert len(predictor(0 * image)["instances"])


def test_both_predictors_can_be_built_in_inference_mode(short_run, image):
    weights = short_run / "model_final.pth"
    with torch.inference_mode():
        stock, ours = (
            DefaultPredictor(predictor_config(weights=weights)),
            Predictor(weights=weights, threshold=0),
        )
    assert_same_detections(stock(image)["instances"], ours(image[:, :, ::-1]))


GUEST = """
import ctypes, logging, pickle, random, sys, warnings
import cv2, numpy as np, torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultPredictor
from detectron2.utils.file_io import PathManager
from PIL import Image

opened, real = [], ctypes.CDLL
ctypes.CDLL = lambda name, *a, **k: opened.append(name) or real(name, *a, **k)

def state():
    logs = logging.root.handlers[:], logging.root.level, logging.raiseExceptions
    numbers = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return logs, numbers, Image.MAX_IMAGE_PIXELS, PathManager._enable_logging, None in opened

before = state()
import adamixer
pickled, dumped = pickle.load(open(sys.argv[1], "rb")), CfgNode.load_cfg(open(sys.argv[2]).read())
predictors = [DefaultPredictor(pickled), DefaultPredictor(dumped)]
image = cv2.imread(sys.argv[3])
adamixer.Predictor(weights=pickled.ADAMIXER.WEIGHTS)(image)
assert state() == before
for each in predictors:
    print(each.metadata.thing_classes[0], f'{each(image)["instances"].scores[0]:.4f}')
"""


def test_a_cfg_builds_in_another_process_and_changes_nothing_there(
    short_run, shapes, image, tmp_path
):
    cfg = predictor_config(weights=short_run / "model_final.pth")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(cfg))
    (tmp_path / "a.yaml").write_text(cfg.dump())
    files = tmp_path / "a.pkl", tmp_path / "a.yaml", shapes / "valid/valid_0001.png"
    result = subprocess.run([sys.executable, "-c", GUEST, *files], capture_output=True, text=True)
    best = DefaultPredictor(cfg)(image)["instances"].scores[0]
    assert result.stdout == f"circle {best:.4f}\n" * 2, result.stderr
