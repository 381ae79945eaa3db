"""`adamixer review`: likely mistakes in a dataset's labels."""

import argparse
from collections import Counter

from ..reviewing.job import LIST, PAGE, review
from ..reviewing.suspects import KINDS


def run(args: argparse.Namespace) -> int:
    suspects = review(
        args.weights, args.paths, args.output, config=args.config_file, overrides=args.overrides
    )
    counts = Counter(suspect["kind"] for suspect in suspects)
    print("Suspects:", ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS))
    print(f"The likeliest are in {args.output / PAGE}, and all are in {args.output / LIST}")
    return 0
