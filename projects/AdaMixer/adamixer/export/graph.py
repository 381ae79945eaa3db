"""A detector as an ONNX graph: images in, detections out."""

import io
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modeling import Detector

OPSET = 17
OUTPUTS = ["boxes", "scores", "classes"]


class Deployed(nn.Module):
    """A detector on tensors alone."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 RGB [B, H, W, 3] -> boxes [B, N, 4], scores and classes [B, N], best first."""
        detector = self.detector
        batch, height, width, _ = images.shape
        # Tracing makes these sizes tensors. `torch.tensor` would fix them as constants.
        size = torch.stack([torch.as_tensor(width), torch.as_tensor(height)]).float()
        x = detector.normalize(images.permute(0, 3, 1, 2).float())
        x = F.pad(x, (0, detector.padded(width) - width, 0, detector.padded(height) - height))
        sizes = size.expand(batch, 2)
        return detector.select(detector.predict(x, sizes), sizes)[:3]


def trace(detector: Detector, images: Tensor) -> onnx.ModelProto:
    """The graph of `Deployed`, with free batch and image size. Only a check shows that it is right.

    TorchScript's tracer takes a second where `torch.export` takes tens, but it fixes any choice
    that Python makes from a size.
    """
    axes = {name: {0: "batch"} for name in OUTPUTS}
    axes["images"] = {0: "batch", 1: "height", 2: "width"}
    deployed, file = Deployed(detector).eval(), io.BytesIO()
    # The exporter logs whatever `verbose` is, so a failure would print the whole graph.
    deployed.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # one for every assertion on a shape
        torch.onnx.export(
            deployed,
            (images,),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=OUTPUTS,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    for output in model.graph.output:  # the tracer loses track of N
        output.type.tensor_type.shape.dim[1].dim_value = detector.queries.count
    return model
