"""Train a small AdaMixer on generated shapes, score it on others, and draw what it finds."""

import argparse
import json
from pathlib import Path

from detectron2.engine import DefaultPredictor
from PIL import Image

from ..config import get_config
from ..data import read_image
from ..data.shapes import write_shapes
from ..engine import jobs
from ..engine.folder import RunFolder
from ..predictor import predictor_config
from ..visualize.drawing import draw_boxes

IMAGES = {"train": 1000, "valid": 100}
PICTURES = 8
ZOOM = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path("output/demo"), help="the run's folder")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for `adamixer train`")


def run(args: argparse.Namespace) -> int:
    data, folder = args.output / "data", RunFolder(str(args.output))
    settings = [f"data.root={data}", f"train.output_dir={args.output}", *args.overrides]
    cfg = get_config("adamixer/demo", settings)
    write_shapes(data, IMAGES)
    jobs.train(cfg, resume=folder.holds_run())

    pictures = args.output / "detections"
    _draw(folder.final, sorted((data / "valid").glob("*.png"))[:PICTURES], pictures)
    results = args.output / "results.json"
    scores = json.loads(results.read_bytes())["bbox"]
    print(
        f"\nAP50 {scores['AP50']:.1f} and AP {scores['AP']:.1f}, on images that it never saw.\n"
        f"  Scores    {results}\n"
        f"  Pictures  {pictures}\n"
        f"  Model     {folder.final}\n"
        "Next, try your own COCO, VOC or YOLO folder (after `make`, the command is in .venv/bin):\n"
        "  adamixer check-data PATH\n"
        "  adamixer train --config-file adamixer/r18_small data.root=PATH "
        "train.output_dir=output/mine"
    )
    return 0


def _draw(weights: Path, files: list[Path], folder: Path) -> None:
    cfg = predictor_config(weights=weights, overrides=["test.score_threshold=0.4"])
    predictor = DefaultPredictor(cfg)
    folder.mkdir(exist_ok=True)
    for file in files:
        image = read_image({"file_name": str(file)})
        found = predictor(image[:, :, ::-1])["instances"].to("cpu")
        classes, names = found.pred_classes.tolist(), predictor.metadata.thing_classes
        labels = [f"{names[i]} {score:.0%}" for i, score in zip(classes, found.scores.tolist())]
        large = image.repeat(ZOOM, 0).repeat(ZOOM, 1)
        drawn = draw_boxes(large, found.pred_boxes.tensor.numpy() * ZOOM, labels, classes)
        Image.fromarray(drawn).save(folder / file.name)
