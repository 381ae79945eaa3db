"""The examples of docs/extending.md, through the training command."""

import json
import re
import sys

import pytest

from adamixer import Predictor
from adamixer.engine.trainer import Trainer
from support import ROOT, TINY_ADAMIXER, finish, start, train

BLOCKS = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/extending.md").read_text(), re.M | re.S)
MODULE = "\n".join(block for block in BLOCKS if block.startswith("# mine.py"))
CONFIGS = [block for block in BLOCKS if not block.startswith("# mine.py")]


@pytest.fixture
def example(tiny, tmp_path, monkeypatch):
    """The arguments that train the example with this word in it, and later the batches it saw."""
    (tmp_path / "mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)

    def arguments(word):
        (config,) = (each for each in CONFIGS if word in each)
        (tmp_path / "config.py").write_text(config)
        return [*tiny, f"--config-file={tmp_path / 'config.py'}", "train.max_iter=2"]

    return arguments


def first_batch(monkeypatch, *arguments):
    seen, real = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda t: seen.append(t.batches[0]) or real(t))
    train(*arguments)
    return seen[0]


def test_every_example_has_a_test():
    assert len(CONFIGS) == 6


def test_a_backbone(example, shapes, tmp_path):
    arguments = [each for each in example("BasicStem") if not each.startswith("model.backbone")]
    finish(start(*arguments))
    predictor = Predictor(weights=tmp_path / "run/model_final.pth", threshold=0)
    assert type(predictor.model.detector.backbone).__module__.startswith("detectron2")
    assert len(predictor(shapes / "valid/valid_0001.png")) == 10
    with pytest.raises(SystemExit, match="The hub has no weights for ResNet"):
        train(*arguments, "train.backbone_weights=imagenet", f"train.output_dir={tmp_path / 'b'}")


def test_a_hook_and_a_writer(example, tmp_path, capsys):
    train(*example("LogQuerySize"))
    assert re.search(r"^query_size \d", capsys.readouterr().out, re.M)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["query_size"] > 1


def test_an_augmentation_gets_the_boxes(example, monkeypatch):
    for x in first_batch(monkeypatch, *example("CropToObjects")):
        assert (x["instances"].gt_boxes.tensor[:, :2].amin(0) < 1).all()


def test_a_mapper_mixes_images(example, tiny, tmp_path, monkeypatch):
    mixed = first_batch(monkeypatch, *example("MixUp"))
    plain = first_batch(
        monkeypatch, *tiny, "train.max_iter=1", f"train.output_dir={tmp_path / 'b'}"
    )
    assert all(len(a["instances"]) > len(b["instances"]) for a, b in zip(mixed, plain, strict=True))


def test_detectron2s_mapper_must_give_rgb(tiny, tmp_path):
    config = (
        "from adamixer import get_config\n"
        "from detectron2.config import LazyCall as L\n"
        "from detectron2.data import DatasetMapper\n"
        "cfg = get_config('adamixer/r50_1x')\n"
        "cfg.data.mapper = L(DatasetMapper)(is_train=True, augmentations=[], image_format='BGR')\n"
    )
    (tmp_path / "config.py").write_text(config)
    arguments = [*tiny, f"--config-file={tmp_path / 'config.py'}", "train.max_iter=1"]
    with pytest.raises(SystemExit, match="take RGB"):
        train(*arguments)
    train(*arguments, "data.mapper.image_format=RGB")


def test_an_evaluator(example, tmp_path):
    train(*example("CountDetections"), "train.evaluations=1")
    assert json.loads((tmp_path / "run/results.json").read_text())["counts"] == {"detections": 30}


def test_a_recipe(example, tmp_path):
    train(*example("SmallLogits"))
    assert json.loads((tmp_path / "run/metrics.json").read_text())["loss_size"] > 0
    weights = tmp_path / "run/model_final.pth"
    assert Predictor(tmp_path / "config.py", weights, TINY_ADAMIXER).class_names[0] == "circle"
