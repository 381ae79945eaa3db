"""Train the graph modulator alone, on cached outputs of the frozen backbone and encoder."""

from ..common.defaults import data
from .r50_graph import lr_multiplier, model, optimizer, test, train

model.frozen = ["backbone", "neck", "queries", "decoder"]
data.cache = "output/cache"
