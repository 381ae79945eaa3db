"""Two passes of AdaMixer's decoder, with the graph modulator between them."""

from ..common.two_pass import graph
from .r50_1x import data, lr_multiplier, model, optimizer, test, train

model.two_pass = graph
train.new_modules = ["two_pass"]
