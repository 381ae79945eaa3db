"""The quick recipes' optimiser and schedule."""

from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import LinearParamScheduler

from adamixer.engine.muon import Muon

optimizer = L(Muon)(
    lr=None, weight_decay=0.02, momentum=0.9, betas=[0.9, 0.99], eps=1e-8, fused=True
)
lr_multiplier = L(LinearParamScheduler)(start_value=1.0, end_value=0.0)
