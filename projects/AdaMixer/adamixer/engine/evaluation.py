"""Scoring a model on the validation split."""

import logging
import math
from pathlib import Path

from detectron2.data import build_detection_test_loader
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm
from omegaconf import DictConfig
from torch.utils.data import SequentialSampler

from ..data import Data, DetectionEvaluator
from ..data.loader import Record
from ..data.mapper import Mapper
from ..files import write_json
from ..inference import Inference
from ..modeling import Detector
from ..report import Matches, best_threshold
from .distributed import failing_together, on_main
from .logs import Progress

logger = logging.getLogger(__name__)

COCO_CAP = 100
HEADLINE = ("AP", "AP50", "AP75", "APs", "APm", "APl")


class Evaluation:
    """Made before training starts, so that what would stop it stops the run early.

    The first process keeps the latest `scores`, `matches` and best-F1 `threshold`.
    """

    def __init__(self, cfg: DictConfig, data: Data, class_names: list[str]) -> None:
        self.cfg, self.data = cfg, data
        self.folder = Path(cfg.train.output_dir)
        crowded = max(len(record["annotations"]) for record in data.val) > COCO_CAP
        cap = max(COCO_CAP, cfg.model.queries.count) if crowded else COCO_CAP
        if cap != COCO_CAP:
            logger.info(f"Some images are crowded: evaluation counts up to {cap} detections each.")
        self.evaluator = DetectionEvaluator(data.val_name, class_names, str(self.folder), cap)
        self.scores: dict[str, float] = {}
        self.matches: Matches | None = None
        self.threshold: float | None = None

    def __call__(self, model: Detector) -> dict[str, float]:
        """Writes results.json. Every process gets the scores that the data allows, in percent."""
        self.evaluator.reset()
        share = self.data.val[comm.get_rank() :: comm.get_world_size()]
        with failing_together():
            if share:  # Detectron2's loop cannot take none, as with fewer images than processes
                self._detect(model, share)
        results = self.evaluator.evaluate()
        return on_main(lambda: self._record(results["bbox"]))

    def _detect(self, model: Detector, records: list[Record]) -> None:
        inference = Inference(model, **self.cfg.test)
        mapper = Mapper([] if self.cfg.test.second_look else [inference.resize], training=False)
        workers = 0 if model.device.type == "cpu" else 2
        loader = build_detection_test_loader(
            records, mapper=mapper, sampler=SequentialSampler(records), num_workers=workers
        )
        collector = DatasetEvaluator()  # scoring waits for the other processes, so it comes later
        collector.process = self.evaluator.process
        inference_on_dataset(inference, Progress(loader, "Evaluated"), collector)

    def _record(self, scores: dict[str, float]) -> dict[str, float]:
        known = {name: float(value) for name, value in scores.items() if math.isfinite(value)}
        # JSON has no NaN: a size or class with no objects is null.
        write_json(self.folder / "results.json", {"bbox": {key: known.get(key) for key in scores}})
        line = "  ".join(f"{name} {known[name]:.1f}" for name in HEADLINE if name in known)
        size = f"{self.cfg.test.min_size}/{self.cfg.test.max_size} px"
        logger.info(f"{line}  on {len(self.data.val)} images at {size}")
        self.scores, self.matches = known, Matches.from_cocoeval(self.evaluator.scored)
        self.threshold = best_threshold(self.matches)
        self.evaluator.reset()  # pycocotools' objects are too large to keep while training
        return known
