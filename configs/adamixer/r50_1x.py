"""Table 3: ResNet-50, 100 queries, 12 epochs, flips only. The base of every ablation."""

from ..common.adamixer import model
from ..common.defaults import data, lr_multiplier, optimizer, test, train
