"""Several objectives as one."""

import functools

from detectron2.structures import Instances
from torch import Tensor

from ..errors import UserError
from ..structures import Decoder, Features, Objective, Predictions, Queries


class Combined:
    """The sum of named objectives, which share one decoding of the queries. None leaves one out."""

    def __init__(self, **parts: Objective | None) -> None:
        self.parts = [part for part in parts.values() if part is not None]
        if not self.parts:
            raise UserError("Every part of model.objective is None, so nothing would train.")

    def __call__(
        self,
        decoder: Decoder,
        features: Features,
        queries: Queries,
        targets: list[Instances],
        counts: list[int],
    ) -> dict[str, Tensor]:
        decoded = functools.cache(lambda: decoder(features, queries))

        def decode(given: Features, start: Queries) -> Predictions:
            return decoded() if given is features and start is queries else decoder(given, start)

        losses: dict[str, Tensor] = {}
        for part in self.parts:
            for name, loss in part(decode, features, queries, targets, counts).items():
                losses[name] = losses[name] + loss if name in losses else loss
        return losses
