"""What detectors are trained on. A checkpoint's config may name the classes exported here."""

from .classification import IoUAware, ObjectnessAndClass, SigmoidFocal, SoftmaxWithBackground
from .combined import Combined
from .denoising import Denoising
from .overlap_loss import OverlapLoss
from .proposal_loss import ProposalLoss
from .set_loss import SetLoss

__all__ = [
    "Combined",
    "Denoising",
    "IoUAware",
    "ObjectnessAndClass",
    "OverlapLoss",
    "ProposalLoss",
    "SetLoss",
    "SigmoidFocal",
    "SoftmaxWithBackground",
]
