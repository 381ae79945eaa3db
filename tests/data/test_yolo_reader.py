import pytest
from dataset_files import TRAIN, VAL, both, put, put_images, read, refusal, write_yolo, yolo_text


@pytest.mark.parametrize("names", ["['cat', 'dog']", "\n  1: dog\n  0: cat"])
def test_roboflow_export(tmp_path, names, caplog):
    root = tmp_path / "set"
    put_images(tmp_path / "train/images", ["of_another_dataset"])
    for split, labels in (("train", TRAIN), ("valid", VAL)):
        put_images(root / split / "images", labels)
        for stem in labels.keys() - {"e"}:
            put(root / f"{split}/labels/{stem}.txt", yolo_text(labels[stem]))
    polygon = "1 0.25 0.5 0.5 0.05 0.85 0.5 0.6 0.95\n"
    put(root / "train/labels/a.txt", yolo_text(TRAIN["a"][:1]) + polygon)
    for stray in ("images/Thumbs.db", "images/._a.jpg", "labels/classes.txt", "labels.cache"):
        put(root / "train" / stray, b"\xff\x00")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(root / "data.yaml", f"{splits}nc: 2\nnames: {names}\n")
    data = read(root)
    assert both(data) == (TRAIN, VAL)
    assert data.category_ids == [0, 1]
    assert f"taken as background: 1\n  {root}/valid/images/e.jpg" in caplog.text


@pytest.mark.parametrize(
    "splits",
    [
        "path: ../datasets/pets\ntrain: images/train\nval: [images/val]",
        "train: /content/drive/pets/images/train\nval: C:\\pets\\images\\val\ntest:",
        "path: images\ntrain: train\nval: val",
        "train: train.txt\nval: images/val",
        "",
    ],
)
def test_ways_to_name_splits(tmp_path, splits):
    put(write_yolo(tmp_path) / "data.yaml", f"names: [cat, dog]\n{splits}\n")
    put(tmp_path / "train.txt", "./images/train/a.jpg\r\ndata/images/train/b.jpg\r\n")
    assert both(read(tmp_path)) == (TRAIN, VAL)
    assert both(read(tmp_path / "data.yaml")) == (TRAIN, VAL)


def test_labels_beside_images_with_a_list_of_names(tmp_path):
    put_images(tmp_path, TRAIN | VAL)
    for stem, rows in (TRAIN | VAL).items():
        put(tmp_path / f"{stem}.txt", yolo_text(rows))
    put(tmp_path / "classes.txt", "cat\r\ndog\r\n\r\n")
    train, val = both(read(tmp_path))
    assert train | val == TRAIN | VAL


def test_names_that_yaml_would_turn_into_other_things(tmp_path):
    put(write_yolo(tmp_path) / "data.yaml", "names: [no, on, 007, 1.10, null]\n")
    assert read(tmp_path).class_names == ["no", "on", "007", "1.10", "null"]


def test_one_folder_for_both_splits_is_split(tmp_path):
    write_yolo(tmp_path, train=TRAIN | VAL, val=None)
    put(tmp_path / "data.yaml", "names: [cat, dog]\ntrain: images/train\nval: images/train\n")
    train, val = both(read(tmp_path))
    assert train | val == TRAIN | VAL and not train.keys() & val.keys()


@pytest.mark.parametrize(
    "row",
    [
        "0\t0.125\t0.4\t0.15\t0.4\t\t",
        "0.0 1.25e-1 .4 0.15 0.4  # checked",
        "0,0.125,0.4,0.15,0.4,,",
        '"0","0.125","0.4","0.15","0.4"',
        "0;0,125;0,4;0,15;0,4",
        "0 0,125 0,4 0,15 0,4",
    ],
)
def test_rows_from_spreadsheets(tmp_path, row):
    put(write_yolo(tmp_path) / "labels/val/d.txt", row)
    assert both(read(tmp_path))[1]["d"] == [("cat", 10, 20, 30, 40)]


def test_keypoints_are_not_a_polygon(tmp_path):
    put(write_yolo(tmp_path) / "data.yaml", "names: [cat, dog]\nkpt_shape: [2, 2]\n")
    put(tmp_path / "labels/val/d.txt", "0 0.125 0.4 0.15 0.4 0.1 0.3 0.12 0.5")
    assert both(read(tmp_path))[1]["d"] == [("cat", 10, 20, 30, 40)]


def test_a_missing_split_folder_is_named(tmp_path):
    put(write_yolo(tmp_path) / "data.yaml", "names: [cat, dog]\ntrain: images\nval: valid/images")
    assert f"{tmp_path}/valid/images does not exist" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("2 0.5 0.5 0.1 0.1", "class id 2 is not among the names"),
        ("0 50 50 10 20", "50 is not a fraction"),
        ("0 0.5 0.5 0.1 0.1 0.93", "a row is a class id"),
        ("cat 0.5 0.5 0.1 0.1", "'cat' is not a number"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, expected):
    put(write_yolo(tmp_path) / "labels/val/d.txt", f"0 0.5 0.5 0.1 0.1\n\n{row}\n")
    assert f"labels/val/d.txt, line 3: {expected}" in refusal(tmp_path)
