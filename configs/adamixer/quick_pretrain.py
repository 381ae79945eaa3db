"""How `tools/pretrain.py` teaches `adamixer/quick`'s head to find objects of any class."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from adamixer.config import unless_set

from .quick import data, lr_multiplier, model, optimizer, test, train

model.queries.count = 60
model.neck.dropout = 0.0
model.frozen = ["backbone"]
test.update(min_size=384, max_size=576)

# Colour and which way is up differ most between photos and microscopes, drones or infrared.
data.augmentations[1].prob = 0.5
data.augmentations[2].most = 1.4
data.augmentations += [
    L(T.RandomFlip)(prob=0.1, horizontal=False, vertical=True),
    L(T.RandomApply)(tfm_or_aug=L(T.RandomSaturation)(intensity_min=0, intensity_max=0), prob=0.1),
]
data.update(views=2640, repeats=5, cache_gb=13.0)

train.update(head_weights="", max_minutes=None, max_iter=unless_set(3300), warmup_steps=50)
train.update(batch_size=8, base_lr=5e-3, base_batch_size=8)
train.update(evaluations=2, checkpoint_minutes=5.0)
train.lr_factors.probe = 0.0  # it is not kept, so the head must not come to rely on it
optimizer.weight_decay = 0.05
