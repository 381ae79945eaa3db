"""Table 5: the 36-epoch recipe in 12 epochs."""

from .r50_3x import data, lr_multiplier, model, optimizer, test, train

train.epochs = 12
