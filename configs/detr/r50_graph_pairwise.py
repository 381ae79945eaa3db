"""The graph modulator with edges scored in pairs (section 6)."""

from .r50_graph import data, lr_multiplier, model, optimizer, test, train

model.two_pass.modulator.pairwise = True
