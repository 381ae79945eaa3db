"""Trains detectors on one small dataset for the same wall-clock time, and scores final weights.

Runs go one at a time, so run nothing else meanwhile. Run it again to go on after an interruption.
"""

import argparse
import json
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from adamixer import get_config
from adamixer.engine import jobs

CONTENDERS = {
    "r18_quick": "adamixer/r18_quick",
    "faster_rcnn": str(Path(__file__).with_name("peer_config.py")),
    "r18_small": "adamixer/r18_small",
}
CURVE = 6  # evaluations in a run, which its minutes do not count


def train(config: str, folder: Path, overrides: list[str]) -> None:
    settings = [f"train.output_dir={folder}", f"train.evaluations={CURVE}", "train.log_period=1"]
    jobs.train(get_config(config, [*settings, *overrides]))


def curve(config: str, folder: Path, overrides: list[str]) -> np.ndarray:
    """[evaluations, 4]: minutes, steps, AP and AP50."""
    if not (folder / "model_final.pth").exists():
        shutil.rmtree(folder, ignore_errors=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(train, (config, folder, overrides))
    lines = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    keys = "minutes", "iteration", "bbox/AP", "bbox/AP50"
    return np.array([[line[key] for key in keys] for line in lines if "bbox/AP" in line])


def plot(curves: dict[str, list[np.ndarray]], path: Path) -> None:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, (name, runs) in enumerate(curves.items()):
        for run in runs:
            label = name if run is runs[0] else None
            axes.plot(run[:, 0], run[:, 2], ".-", color=f"C{index}", linewidth=1, label=label)
    axes.set(xlabel="Minutes of training (a line for each seed)", ylabel="AP", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="a folder for this comparison")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("overrides", nargs="+", help="for all alike, such as data.root=PATH")
    args = parser.parse_intermixed_args()

    curves: dict[str, list[np.ndarray]] = {name: [] for name in args.only}
    for seed in range(args.seeds):
        settings = [f"train.seed={seed}", f"train.max_minutes={args.minutes}", *args.overrides]
        for name, runs in curves.items():
            runs.append(curve(CONTENDERS[name], args.output / f"{name}_{seed}", settings))

    print("| Model | AP | By seed | AP50 | Steps |\n|---|---|---|---|---|")
    for name, runs in curves.items():
        _, steps, ap, ap50 = np.mean([run[-1] for run in runs], 0)
        seeds = ", ".join(f"{run[-1, 2]:.1f}" for run in runs)
        print(f"| `{name}` | {ap:.1f} | {seeds} | {ap50:.1f} | {steps + 1:.0f} |")
    plot(curves, args.output / "curves.png")


if __name__ == "__main__":
    main()
