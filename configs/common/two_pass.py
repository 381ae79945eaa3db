"""The modulators. Either one fits as `model.two_pass` of either detector."""

from detectron2.config import LazyCall as L

from adamixer.modeling import CooccurrenceModulator, GraphModulator, TwoPass

graph = L(TwoPass)(
    modulator=L(GraphModulator)(
        classification="${...classification}",
        num_queries="${...queries.count}",
        dim="${...decoder.dim}",
        hidden=256,
        neighbours=8,
        pairwise=False,
    ),
    classification="${..classification}",
    alternate=False,
)

cooccurrence = L(TwoPass)(
    modulator=L(CooccurrenceModulator)(
        classification="${...classification}", dim="${...decoder.dim}", hidden=256, threshold=0.5
    ),
    classification="${..classification}",
    alternate=False,
)
