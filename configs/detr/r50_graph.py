"""Two-pass DETR with the graph modulator (section 3.1)."""

from ..common.two_pass import graph
from .r50 import data, lr_multiplier, model, optimizer, test, train

model.two_pass = graph
train.new_modules = ["two_pass"]
