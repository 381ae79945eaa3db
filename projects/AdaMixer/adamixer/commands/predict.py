"""`adamixer predict`: detections in images, folders and videos."""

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
from ..predictor import Predictor
from ..visualize.output import OutputFolder
from . import silence_output
from .predict_job import RESULTS, PredictJob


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
