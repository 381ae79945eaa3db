"""The model and recipe for one's own data, in minutes on a CPU."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import LinearParamScheduler

from adamixer.config import unless_set
from adamixer.data.zoom import RandomZoom

from ..common.defaults import data, optimizer, test, train
from ..common.proposed import model

model.backbone.name = "resnet18.tv_in1k"
model.backbone.levels = 3
model.decoder.update(dim=128, stages=1, heads=4, hidden=512, in_points=36, mixing=["channel"])

# None: the training data decides.
model.queries.count = None
test.update(min_size=None, max_size=None)

data.augmentations = [
    L(T.ResizeShortestEdge)(short_edge_length="${test.min_size}", max_size="${test.max_size}"),
    L(T.RandomFlip)(prob=0.5),
    L(RandomZoom)(most=1.25),
]

train.update(
    epochs=unless_set(24), batch_size=4, images_per_pass=4, base_lr=2e-3, base_batch_size=4
)
train.update(warmup_steps=50, evaluations=4, ema_decay=0.99)
train.finetune_factor = 0.3
train.lr_factors = dict(backbone=0.1, decoder=0.5, output=0.7, generator=0.1)
lr_multiplier = L(LinearParamScheduler)(start_value=1.0, end_value=0.05)
