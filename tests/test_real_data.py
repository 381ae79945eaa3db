"""The main job on real images, from the hub's weights."""

import json

import cv2
import pytest
from detectron2.engine import DefaultPredictor

from adamixer import predictor_config
from support import train

pytestmark = pytest.mark.slow


def coco_subset(real_data, root, **counts):
    (root / "annotations").mkdir(parents=True)
    for split, count in counts.items():
        dataset = json.loads((real_data / f"coco/annotations/instances_{split}.json").read_text())
        dataset["images"] = dataset["images"][:count]
        ids = {image["id"] for image in dataset["images"]}
        dataset["annotations"] = [a for a in dataset["annotations"] if a["image_id"] in ids]
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(dataset))
        (root / split).symlink_to(real_data / "coco" / split)
    return root


def test_the_papers_model_trains_evaluates_and_predicts_on_coco(real_data, tmp_path):
    root = coco_subset(real_data, tmp_path / "coco", train2017=4, val2017=2)
    places = [f"data.root={root}", f"train.output_dir={tmp_path}"]
    steps = ["train.batch_size=2", "train.max_iter=2", "train.evaluations=0"]
    backbone = "model.backbone.name=resnet50.a1_in1k"
    train("--config-file=adamixer/r50_1x", *places, *steps, backbone)
    train("--config-file=adamixer/r50_1x", *places, "--eval-only")

    results = json.loads((tmp_path / "coco_instances_results.json").read_text())
    expected = [result for result in results if result["image_id"] == results[0]["image_id"]]
    predictor = DefaultPredictor(predictor_config(weights=tmp_path / "model_final.pth"))
    found = predictor(cv2.imread(str(root / f"val2017/{results[0]['image_id']:012d}.jpg")))
    assert found["instances"].scores.tolist() == pytest.approx([e["score"] for e in expected])
    assert len(expected) == 100 and len(predictor.metadata.thing_classes) == 80
    for path in tmp_path.glob("*.pth"):
        path.unlink()  # 2 GB


def test_bccd_trains_from_its_root_alone(real_data, tmp_path):
    settings = [f"data.root={real_data / 'bccd'}", f"train.output_dir={tmp_path}", "train.epochs=1"]
    train("--config-file=adamixer/r18_quick", *settings, "model.backbone.name=resnet18.a1_in1k")
    results = json.loads((tmp_path / "results.json").read_text())["bbox"]
    assert {"AP-RBC", "AP-WBC", "AP-Platelets"} < set(results) and results["AP50"] > 10
    assert "205 images" in (tmp_path / "log.txt").read_text()


def test_pretrained_detr_finds_what_is_labelled(real_data, tmp_path):
    root = coco_subset(real_data, tmp_path / "coco", val2017=8)
    train(
        "--config-file=detr/r50", "--eval-only", f"data.root={root}", f"train.output_dir={tmp_path}"
    )
    assert json.loads((tmp_path / "results.json").read_text())["bbox"]["AP50"] > 50
