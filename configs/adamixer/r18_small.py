"""The paper's design at a size that trains on a CPU in minutes."""

from adamixer.config import unless_set

from .r50_1x import data, lr_multiplier, model, optimizer, test, train

model.backbone.name = "resnet18.tv_in1k"
model.queries.count = 50
model.decoder.update(dim=128, stages=3, heads=4, hidden=512, in_points=16, out_points=32)

data.augmentations[1].update(short_edge_length=[288], max_size=480)

train.update(
    epochs=unless_set(24), batch_size=4, images_per_pass=4, base_lr=4e-4, base_batch_size=4
)
train.update(warmup_steps=100, evaluations=4)
train.lr_factors.backbone = 0.5
