"""Two-pass DETR with the co-occurrence modulator (section 3.2)."""

from ..common.two_pass import cooccurrence
from .r50 import data, lr_multiplier, model, optimizer, test, train

model.two_pass = cooccurrence
train.new_modules = ["two_pass"]
