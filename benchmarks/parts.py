"""What each part of `r18_quick` adds: short runs of a fixed number of steps, each without one.

Steps, not minutes, so the runs can share the machine. Run it again to go on after an interruption.
"""

import argparse
import json
import multiprocessing
import os
import shutil
from pathlib import Path

from detectron2.config import LazyCall as L

from adamixer import get_config
from adamixer.engine import jobs
from adamixer.objectives import SigmoidFocal

SHORT = ["train.max_iter=300", "test.min_size=224", "train.evaluations=1"]
DEEP = [f"model.decoder.{s}" for s in ("stages=3", "in_points=16", "out_points=16")]
DEEP += ["model.decoder.mixing=[channel,spatial]", "train.max_iter=240"]


def no_overlap_loss(model) -> None:
    """Denoising has no other loss, so it goes too."""
    set_loss = model.objective.objective.objective.objective
    set_loss.classification = "${...classification}"
    model.objective.objective = set_loss


def focal_targets(model) -> None:
    model.classification = L(SigmoidFocal)(num_classes=80)


# Name: seeds, and overrides or a function that edits the model's config.
RUNS = {
    "whole": (1, []),
    "no_denoising": (1, ["model.objective.objective.count=0"]),
    "no_overlap_loss": (1, no_overlap_loss),
    "focal_targets": (1, focal_targets),
    "papers_points": (1, ["model.decoder.reach=1", "model.decoder.depth=-1"]),
    "no_ema": (1, ["train.ema_decay=None"]),
    "no_zoom": (1, ["data.augmentations.2.most=1"]),
    "three_shared_stages": (3, DEEP),
    "three_separate_stages": (3, [*DEEP, "model.decoder.shared=False"]),
}


def score(name: str, seed: int, output: Path, overrides: list[str]) -> float:
    folder, change = output / f"{name}_{seed}", RUNS[name][1]
    if not (folder / "model_final.pth").exists():
        shutil.rmtree(folder, ignore_errors=True)
        own = [f"train.seed={seed}", f"train.output_dir={folder}"]
        own += [] if callable(change) else change
        cfg = get_config("adamixer/r18_quick", [*SHORT, *own, *overrides])
        if callable(change):
            change(cfg.model)
        jobs.train(cfg)
    return json.loads((folder / "results.json").read_bytes())["bbox"]["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/parts"))
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("overrides", nargs="+", help="such as data.root=PATH")
    args = parser.parse_intermixed_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        pending = {
            name: [
                pool.apply_async(score, (name, seed, args.output, args.overrides))
                for seed in range(RUNS[name][0])
            ]
            for name in args.only
        }
        rows = {name: [f"{run.get():.1f}" for run in runs] for name, runs in pending.items()}
    print("| Run | AP, by seed |\n|---|---|")
    for name, scores in rows.items():
        print(f"| {name} | {', '.join(scores)} |")


if __name__ == "__main__":
    main()
