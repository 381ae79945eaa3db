import json
import math
import random

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from adamixer.data import DetectionEvaluator
from adamixer.engine.launch import stop_gloo_at_exit
from adamixer.errors import UserError
from dataset_files import (
    NAMES,
    VAL,
    WRITERS,
    both,
    coco_json,
    detections,
    put,
    read,
    score,
    write_coco,
    write_voc,
)

METRICS = ["AP", "AP50", "AP75", "APs", "APm", "APl"]


def noisy(labels):
    """Detections near the true boxes, two for each, and their scores."""
    rng = random.Random(0)
    found = {
        stem: [(name, *(v + rng.uniform(0, 4) for v in box)) for name, *box in rows * 2]
        for stem, rows in labels.items()
    }
    return found, {stem: [rng.random() for _ in rows] for stem, rows in found.items()}


def assert_equals_pycocotools(data, json_file, folder):
    found, scores = noisy(both(data)[1])
    metrics = score(data, found, scores=scores, output_dir=str(folder))
    truth = COCO(json_file)
    reference = COCOeval(truth, truth.loadRes(str(folder / "coco_instances_results.json")), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert 5 < metrics["AP"] < 95
    assert [metrics[name] for name in METRICS] == (reference.stats[:6] * 100).tolist()


def test_ap_equals_pycocotools_with_crowds_and_mask_areas(tmp_path):
    rng = random.Random(1)
    labels = {
        str(image): [
            (rng.choice(NAMES), *(rng.uniform(5, limit) for limit in (60, 20, 130, 75)))
            for _ in range(6)
        ]
        for image in range(12)
    }
    content = coco_json(labels)
    for box in content["annotations"]:
        box.update(area=rng.uniform(1, 120) ** 2, iscrowd=int(rng.random() < 0.2))
    path = put(write_coco(tmp_path / "set", val=labels) / "annotations/instances_val.json", content)
    assert_equals_pycocotools(read(tmp_path / "set"), path, tmp_path)


@pytest.mark.slow
def test_ap_equals_pycocotools_on_real_coco(real_data, tmp_path):
    data = read(real_data / "coco")
    assert (len(data.train), len(data.val), len(data.class_names)) == (129, 130, 80)
    assert_equals_pycocotools(data, real_data / "coco/annotations/instances_val2017.json", tmp_path)


@pytest.mark.slow
def test_bccd_is_the_same_in_every_format(real_data, tmp_path):
    published = read(real_data / "bccd")
    train, val = both(published)
    names = published.class_names
    assert (len(train), len(val), names) == (205, 87, ["Platelets", "RBC", "WBC"])
    files = [real_data / f"bccd/Annotations/{stem}.xml" for stem in train | val]
    objects = sum(path.read_text().count("<object>") for path in files)
    assert sum(map(len, (train | val).values())) == objects - 2  # two are 0x0
    found, scores = noisy(val)
    expected = score(published, found, scores=scores)
    options = {"coco": {"ids": dict(zip(names, (3, 5, 8)))}, "voc": {}, "yolo": {"names": names}}
    for kind, write in WRITERS.items():
        data = read(write(tmp_path / kind, train, val, size=(640, 480), **options[kind]))
        assert both(data) == (train, val)
        assert score(data, found, scores=scores) == expected
        assert score(data, val)["AP"] == pytest.approx(100)


def test_no_detections_score_zero_in_silence(tmp_path, capsys):
    metrics = score(read(write_voc(tmp_path / "set")), {}, output_dir=str(tmp_path))
    assert [metrics[name] for name in ("AP", "AP50", "APs", "AP-cat")] == [0] * 4
    assert json.loads((tmp_path / "coco_instances_results.json").read_text()) == []
    assert capsys.readouterr().out == ""


def test_an_output_folder_remembers_no_ground_truth(tmp_path):
    for labels in (VAL, {"c": [("dog", 90, 50, 20, 20)]}):
        data = read(write_voc(tmp_path / "set", val=labels))
        assert score(data, labels, output_dir=str(tmp_path / "out"))["AP"] == pytest.approx(100)


def test_a_subset_is_scored_against_itself(tmp_path):
    data = read(write_voc(tmp_path))
    data.val = data.val[:1]
    assert score(data, VAL)["AP"] == pytest.approx(100)


def test_classes_are_matched_to_the_models_by_name(tmp_path):
    data = read(write_coco(tmp_path))
    found = VAL | {"e": [("bird", 1, 1, 50, 50)]}
    assert score(data, found, names=["dog", "bird", "cat"])["AP"] == pytest.approx(100)
    with pytest.raises(UserError, match="does not know: cat, dog"):
        DetectionEvaluator(data.val_name, ["Cat", "bird"], None)


def test_classes_that_the_model_lacks_are_named_and_not_scored(tmp_path, caplog):
    data = read(write_coco(tmp_path))
    cats = {stem: [row for row in rows if row[0] == "cat"] for stem, rows in VAL.items()}
    metrics = score(data, cats, names=["bird", "cat"])
    assert [metrics["AP"], metrics["AP-cat"]] == pytest.approx([100, 100])
    assert math.isnan(metrics["AP-dog"]) and "do not count in AP: dog." in caplog.text


@pytest.mark.parametrize(("cap", "recall"), [(5, 4), (100, 83), (120, 100)])
def test_the_cap_on_detections(tmp_path, cap, recall):
    labels = {"c": [("cat", 10 * (index % 20), 10 * (index // 20), 8, 8) for index in range(120)]}
    metrics = score(read(write_voc(tmp_path, val=labels)), labels, max_detections=cap)
    # Precision is 1 at each of the 101 recall levels that is reached.
    assert metrics["AP"] == pytest.approx(100 * (recall + 1) / 101)


def evaluate_a_share(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    stop_gloo_at_exit()
    data = read(folder / "set")
    evaluator = DetectionEvaluator(data.val_name, NAMES, None)
    for record in data.val[rank::2]:
        rows = VAL[record["image_id"]] if rank == 0 else []
        evaluator.process([record], [detections(rows, NAMES)])
    put(folder / f"{rank}.json", evaluator.evaluate())


def test_two_processes_give_the_result_of_one(tmp_path):
    expected = score(read(write_voc(tmp_path / "set")), {"c": VAL["c"]})["AP"]
    torch.multiprocessing.spawn(evaluate_a_share, (tmp_path,), nprocs=2)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["bbox"]["AP"] == expected < 100
    assert second == {}
