"""The model behind `make demo`, for its 160-pixel scenes of a few shapes."""

from .r18_small import data, lr_multiplier, model, optimizer, test, train

model.queries.count = 20
data.augmentations[1].update(short_edge_length=[160], max_size=160)
test.update(min_size=160, max_size=160)
train.update(max_minutes=3, evaluations=3)
