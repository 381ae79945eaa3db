"""The modulators. Either one fits as `model.two_pass` of either detector."""

from detectron2.config import LazyCall as L

from adamixer.modeling import CooccurrenceModulator, GraphModulator, TwoPass

graph = L(TwoPass)(
    modulator=L(GraphModulator)(
        classification="${model.classification}",
        num_queries="${model.queries.count}",
        dim="${model.decoder.dim}",
        hidden=256,
        neighbours=8,
        pairwise=False,
    ),
    classification="${model.classification}",
    alternate=False,
)

cooccurrence = L(TwoPass)(
    modulator=L(CooccurrenceModulator)(
        classification="${model.classification}",
        dim="${model.decoder.dim}",
        hidden=256,
        threshold=0.5,
    ),
    classification="${model.classification}",
    alternate=False,
)
