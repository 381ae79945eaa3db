"""What detectors are trained on. A checkpoint's config may name the classes exported here."""

from .classification import SigmoidFocal, SoftmaxWithBackground
from .set_loss import SetLoss

__all__ = ["SetLoss", "SigmoidFocal", "SoftmaxWithBackground"]
