"""The `adamixer` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from .commands import exiting_cleanly, take_over_process

COMMANDS = {
    "train": "train or evaluate a detector, as train_net.py does",
    "check-data": "report a dataset's splits, classes and problems",
    "predict": "detect objects in images, folders and videos",
    "explain": "draw how a detector reached its detections in one image",
    "export": "write a detector as an ONNX file",
    "compare": "compare two sets of detections, with a paired bootstrap interval",
    "demo": "train the quick AdaMixer on generated shapes, and draw what it finds",
}


def run_command(name: str, argv: Sequence[str] | None = None, prog: str | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot write
    if os.name == "nt" and name in ("train", "demo"):
        sys.exit("Error: Training does not work on Windows. Run it in WSL.")
    with exiting_cleanly():
        command = importlib.import_module(f"{__package__}.commands.{name.replace('-', '_')}")
        parser = argparse.ArgumentParser(
            prog, description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        command.add_arguments(parser)
        # Intermixed, so that a flag after an override is still a flag.
        args = parser.parse_intermixed_args(argv)
        take_over_process()
        return command.run(args)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        "adamixer", epilog="`adamixer COMMAND --help` explains each command."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    return run_command(name, argv[1:], f"adamixer {name}")
