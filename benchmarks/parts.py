"""What each part of `r18_quick` adds: runs of a fixed number of steps, each without one.

Steps, not minutes, so the runs can share the machine. Run it again to go on after an interruption.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
from pathlib import Path

from detectron2.config import LazyCall as L

from adamixer import get_config
from adamixer.engine import jobs
from adamixer.objectives import SigmoidFocal

COMMON = ["train.max_iter=600", "train.evaluations=1"]  # about three minutes' worth on two cores
DEEP = [f"model.decoder.{s}" for s in ("stages=3", "in_points=16", "out_points=16")]
DEEP += ["model.decoder.mixing=[channel,spatial]", "train.max_iter=240", "test.min_size=224"]


def focal_targets(model) -> None:
    model.classification = L(SigmoidFocal)(num_classes=80)


# Overrides, or a function that edits the model's config.
RUNS = {
    "whole": [],
    "no_zoom": ["data.augmentations.2.most=1"],
    "focal_targets": focal_targets,
    "no_denoising": ["model.objective.denoising=None"],
    "no_overlap_loss": ["model.objective.overlap=None", "model.objective.denoising=None"],
    "papers_points": ["model.decoder.reach=1", "model.decoder.depth=-1"],
    "no_ema": ["train.ema_decay=None"],
    "three_shared_stages": DEEP,
    "three_separate_stages": [*DEEP, "model.decoder.shared=False"],
}


def score(name: str, seed: int, output: Path, overrides: list[str]) -> float:
    folder, change = output / f"{name}_{seed}", RUNS[name]
    if not (folder / "model_final.pth").exists():
        shutil.rmtree(folder, ignore_errors=True)
        own = [f"train.seed={seed}", f"train.output_dir={folder}"]
        own += [] if callable(change) else change
        cfg = get_config("adamixer/r18_quick", [*COMMON, *own, *overrides])
        if callable(change):
            change(cfg.model)
        jobs.train(cfg)
    return json.loads((folder / "results.json").read_bytes())["bbox"]["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/parts"))
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("overrides", nargs="+", help="such as data.root=PATH")
    args = parser.parse_intermixed_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        pending = {
            name: [
                pool.apply_async(score, (name, seed, args.output, args.overrides))
                for seed in range(args.seeds)
            ]
            for name in args.only
        }
        rows = {name: [run.get() for run in runs] for name, runs in pending.items()}
    print("| Run | AP | By seed |\n|---|---|---|")
    for name, scores in rows.items():
        seeds = ", ".join(f"{score:.1f}" for score in scores)
        print(f"| {name} | {statistics.mean(scores):.1f} | {seeds} |")


if __name__ == "__main__":
    main()
