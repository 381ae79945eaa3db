"""Detect objects in images, folders and videos. Writes drawn copies and detections.json.

examples:
  photo.jpg --output found                    (DETR, with COCO's classes)
  --weights output/model_best.pth photos/ clip.mp4 --output found
  photo.jpg --output found --threshold 0.3 test.second_look=True

A file that cannot be read is named and passed over, and the exit code is then 1.
Ctrl-C keeps what is done. Only files that an earlier run wrote are ever replaced.
"""

import argparse
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from ..errors import Interrupted, UserError
from ..inference.media import find_media
from ..inference.predictor import Predictor
from ..visualize.output import OutputFolder
from . import silence_output
from .predict_job import RESULTS, PredictJob


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `explain` has too."""
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--weights", metavar="FILE", help="a checkpoint (default: DETR's COCO weights)")
    add("--config-file", metavar="CONFIG", help="a path or a name; our checkpoints need none")
    add(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="the least score, from 0 to 1 (default: the checkpoint's own, or else 0.5)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, videos, and folders of them")
    add_shared_arguments(parser)
    add("--batch-size", type=int, metavar="N", help="(default: 8 on a GPU, 1 on a CPU)")
    add("overrides", nargs="*", metavar="key=value", help="settings, such as test.min_size=600")


def run(args: argparse.Namespace) -> int:
    words = [*args.inputs, *args.overrides]  # argparse cannot tell the two apart
    overrides = [w for w in words if re.match(r"[\w.]+=", w) and not os.path.lexists(w)]
    inputs = [word for word in words if word not in overrides]
    if not inputs:
        raise UserError("Name an image, a video or a folder.")
    output = OutputFolder(args.output)
    # Earlier drawings are passed over, unless their own folder is what was asked for.
    asked_for = any(Path(path).resolve().is_relative_to(args.output.resolve()) for path in inputs)
    copies = find_media(inputs, lambda file: not asked_for and output.wrote(file))
    output.reserve([RESULTS, *copies.values()], copies)
    predictor = Predictor(
        args.config_file,
        args.weights,
        overrides,
        threshold=args.threshold,
        batch_size=args.batch_size,
    )
    print(f"Using {predictor.weights}, with scores from {predictor.threshold:.3g}.", flush=True)

    job = PredictJob(predictor, output, copies)
    with _terminating_as_ctrl_c():
        try:
            job.run()
        finally:
            job.save()
            try:
                print(job.summary(), flush=True)
            except BrokenPipeError:  # the work is done, whether or not anyone reads this
                silence_output()
    return 1 if job.errors else 0


@contextmanager
def _terminating_as_ctrl_c() -> Iterator[None]:
    def interrupt(number: int, frame: object) -> NoReturn:
        raise Interrupted(number)

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
