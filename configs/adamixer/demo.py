"""The model behind `make demo`, for its small scenes of a few shapes."""

from .r18_small import data, lr_multiplier, model, optimizer, test, train

model.queries.count = 10
model.decoder.out_points = 16
data.augmentations[1].update(short_edge_length=[96], max_size=96)
test.update(min_size=96, max_size=96)
train.update(max_minutes=3.5, evaluations=3)
train.update(batch_size=8, images_per_pass=8, base_lr=5e-4, base_batch_size=8)
lr_multiplier.milestones = [16, 19, 20]
