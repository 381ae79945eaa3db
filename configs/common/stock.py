"""What Detectron2's own `tools/lazyconfig_train_net.py` reads, with AdaMixer's 12-epoch recipe."""

import torch
from detectron2.config import LazyCall as L
from detectron2.data import (
    DatasetMapper,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.data import transforms as T
from detectron2.evaluation import COCOEvaluator
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import MultiStepParamScheduler

from adamixer.engine.optimizer import ClippedAdamW, parameter_groups

EPOCH = 7330  # steps, at 16 of COCO's training images each
_resize = L(T.ResizeShortestEdge)(short_edge_length=800, max_size=1333)

dataloader = dict(
    train=L(build_detection_train_loader)(
        dataset=L(get_detection_dataset_dicts)(names="coco_2017_train"),
        mapper=L(DatasetMapper)(
            is_train=True, augmentations=[L(T.RandomFlip)(), _resize], image_format="RGB"
        ),
        total_batch_size=16,
        num_workers=4,
    ),
    test=L(build_detection_test_loader)(
        dataset=L(get_detection_dataset_dicts)(names="coco_2017_val", filter_empty=False),
        mapper=L(DatasetMapper)(is_train=False, augmentations=[_resize], image_format="RGB"),
        num_workers=4,
    ),
    evaluator=L(COCOEvaluator)(dataset_name="${..test.dataset.names}"),
)

optimizer = L(ClippedAdamW)(
    params=L(parameter_groups)(lr="${..lr}", factors=dict(backbone=1.0)),
    lr=2.5e-5,
    weight_decay=1e-4,
    clip_norm=1.0,
)

# The last milestone is the whole run, whatever train.max_iter is.
lr_multiplier = L(WarmupParamScheduler)(
    scheduler=L(MultiStepParamScheduler)(values=[1.0, 0.1, 0.01], milestones=[8, 11, 12]),
    warmup_factor=0.001,
    warmup_length=500 / (12 * EPOCH),
)

train = dict(
    output_dir="output",
    init_checkpoint="",
    backbone_weights="imagenet",
    max_iter=12 * EPOCH,
    amp=dict(enabled=False),
    ddp=dict(broadcast_buffers=False, find_unused_parameters=False, fp16_compression=False),
    checkpointer=dict(period=EPOCH, max_to_keep=2),
    eval_period=EPOCH,
    log_period=20,
    device="cuda" if torch.cuda.is_available() else "cpu",
    seed=0,
)
