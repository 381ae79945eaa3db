"""`adamixer export`: a detector as an ONNX file."""

import argparse
import importlib.util
from pathlib import Path

from ..assembly import config_and_weights
from ..atomic import replacing
from ..errors import UserError


def run(args: argparse.Namespace) -> int:
    if missing := [name for name in ("onnx", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise UserError(
            f"Export needs {' and '.join(missing)}. In a clone of adamixer, run "
            f'pip install ".[export]"; or anywhere, pip install {" ".join(missing)}'
        )
    from ..export import checked_shapes, onnx_model

    output = args.output.expanduser()
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise UserError(f"--output must name a file that ends in .onnx, not {output}.")
    if not (args.weights or args.config_file):
        raise UserError("Give --weights, or a --config-file that has weights, such as detr/r50.")
    cfg, checkpoint = config_and_weights(args.config_file, args.weights, args.overrides)
    source = Path(checkpoint.source).expanduser()
    if output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"--output would overwrite the weights, {source}.")

    with replacing(output) as file:  # opened first, so that an unwritable place fails at once
        size = file.write(onnx_model(cfg, checkpoint))
    checked = " and ".join(f"{batch} at {w}x{h}" for batch, h, w in checked_shapes(cfg))
    print(f"Wrote {output} ({size / 1e6:.1f} MB).")
    print(f"ONNX Runtime gave PyTorch's detections for batches of {checked}.")
    return 0
