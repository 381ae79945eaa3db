"""Does modulation help? Fine-tunes plain DETR and each modulator on BCCD, alike in all else.

Every run starts from facebook/detr-resnet-50 and trains the transformer for the same steps on
the same batches, from cached outputs of the frozen backbone. The best modulator on `val`
is also trained with the alternating schedule. The table reports final weights on `test`.
Run it again to go on after an interruption.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from adamixer.commands.compare import RESULTS, read_detections
from adamixer.data import ground_truth, prepare_data
from adamixer.evaluation.bootstrap import compare

MODULATORS = ["r50_graph", "r50_graph_pairwise", "r50_cooccurrence"]
SETTINGS = [
    "model.frozen=[backbone]",
    "model.neck.dropout=0",
    "model.decoder.dropout=0",
    "data.train=train",
    "data.val=val",
    "data.augmentations.1.prob=0",
    "data.augmentations.2.short_edge_length=[384]",
    "test.min_size=384",
    "train.epochs=8",
    "train.batch_size=2",
    "train.evaluations=1",
    "optimizer.lr=1e-4",
]


def adamixer_train(*arguments: str) -> None:
    script = Path(__file__).resolve().parents[1] / "train_net.py"
    subprocess.run([sys.executable, script, *arguments], check=True)


def fine_tune(args: argparse.Namespace, config: str, name: str, *overrides: str) -> float:
    """Trains, scores `test` into a subfolder, and returns AP on `val`."""
    folder, data = args.output / name, f"data.root={args.root}"
    if not (folder / "test/results.json").exists():
        places = [data, f"data.cache={args.output / 'cache'}", f"train.output_dir={folder}"]
        adamixer_train(f"--config-file=detr/{config}", "--resume", *places, *SETTINGS, *overrides)
        weights = f"train.init_checkpoint={folder / 'model_final.pth'}"
        testing = ["data.val=test", f"train.output_dir={folder / 'test'}"]
        adamixer_train("--eval-only", weights, data, *testing)
    return json.loads((folder / "results.json").read_bytes())["bbox"]["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="BCCD's folder")
    parser.add_argument("--output", type=Path, default=Path("output/modulators"))
    args = parser.parse_args()

    val = {config: fine_tune(args, config, config) for config in ["r50", *MODULATORS]}
    best = max(MODULATORS, key=val.__getitem__)
    name = f"{best}_alternating"
    val[name] = fine_tune(args, best, name, "model.two_pass.alternate=True")

    truth = ground_truth(prepare_data(args.root, None, "test", training=False).val_name)
    found = {name: read_detections(args.output / name / "test" / RESULTS, truth) for name in val}
    print("| Model | `val` AP | `test` AP | Against plain DETR on `test` | 95% interval |")
    print("|---|---|---|---|---|")
    for name, score in val.items():
        r = compare(truth, found["r50"], found[name])["AP"]
        versus = f"{r.difference:+.1f} | {r.low:+.1f} to {r.high:+.1f}" if name != "r50" else " | "
        print(f"| `{name}` | {score:.1f} | {r.second:.1f} | {versus} |")


if __name__ == "__main__":
    main()
