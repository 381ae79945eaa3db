"""Table 5: the 36-epoch recipe in 12 epochs."""

from adamixer.config import unless_set

from .r50_3x import data, lr_multiplier, model, optimizer, test, train

train.epochs = unless_set(12)
