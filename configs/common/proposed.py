"""AdaMixer whose queries come from a dense head, with IoU-aware scores and one shared stage."""

from detectron2.config import LazyCall as L

from adamixer.modeling import ProposedQueries
from adamixer.objectives import Combined, Denoising, IoUAware, OverlapLoss, ProposalLoss

from .adamixer import model

model.neck.update(pyramid="sum", groups=4)  # narrow groups train slowly on a CPU
model.queries = L(ProposedQueries)(
    classification="${model.classification}",
    count=100,
    dim="${model.decoder.dim}",
    hidden=128,
    levels=3,
)
model.decoder.update(shared=True, correcting=True, reach=1.3, depth=-3.0)
model.classification = L(IoUAware)(num_classes=80, gamma=1.5)
model.objective = L(Combined)(
    matching=model.objective,
    overlap=L(OverlapLoss)(least_iou=0.4, class_weight=2.0, giou_weight=6.0),
    denoising=L(Denoising)(
        loss=L(OverlapLoss)(least_iou=0.4, class_weight=2.0, giou_weight=6.0), count=24, jitter=0.2
    ),
    proposals=L(ProposalLoss)(positives=6, class_weight=4.0, giou_weight=12.0),
)
