"""Table 3: 300 queries."""

from .r50_1x import data, lr_multiplier, model, optimizer, test, train

model.queries.count = 300
