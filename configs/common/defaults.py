"""Every setting outside the model. The values are AdaMixer's 12-epoch recipe.

In a mapper, evaluator or writer, the run fills in an argument that is left as None here.
"""

import torch
from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from fvcore.common.param_scheduler import MultiStepParamScheduler

from adamixer.config.links import training_size, unless_set
from adamixer.data.mapper import Mapper
from adamixer.evaluation.evaluator import DetectionEvaluator, published_coco

data = dict(
    root="",  # a dataset's folder, or a list; without it, `train` and `val` are registered names
    train="",  # found under `root`, or else coco_2017_train; a list is merged
    val="",  # found under `root`, or else coco_2017_val
    classes=[],  # keep only the classes with these names; empty keeps all
    exif="",  # `upright` or `stored`: how photos with an EXIF rotation were labelled
    fraction=1.0,  # train on this share of the images, chosen by train.seed
    augmentations=[
        L(T.RandomFlip)(prob=0.5),
        L(T.ResizeShortestEdge)(short_edge_length=[800], max_size=1333, sample_style="choice"),
    ],
    mapper=L(Mapper)(augmentations="${data.augmentations}"),  # it may take `records` too
    evaluators=[
        L(DetectionEvaluator)(
            dataset_name=None,
            class_names=None,
            output_dir="${train.output_dir}",
            max_detections=None,
        ),
        L(published_coco)(split=None, class_names=None),
    ],
    workers=None,  # loading processes; None is 4 beside a GPU and 0 on a CPU
    crop_size=0,  # train on crops of this side, at test.tile_scale; 0 takes whole images
    views=0,  # train in rounds of this many augmented images; 0 augments anew at every step
    repeats=1,  # how often a round shows each view
    cache_gb=4.0,  # memory, in each process, for a frozen backbone's outputs on those views
    cache="",  # or a folder for the outputs of a frozen backbone, or backbone and neck
)

train = dict(
    output_dir="output",
    init_checkpoint="",  # a whole detector's weights
    backbone_weights="imagenet",  # without those: `imagenet`, a file, a folder or `random`
    head_weights="",  # and for the rest of adamixer/quick: `pretrained`, or a file
    new_modules=[],  # modules that init_checkpoint may lack
    seed=0,  # -1 draws one
    device="auto",
    precision="auto",
    fuse=True,  # run a copy with fused layers around the same weights
    compile=False,  # torch.compile the decoder
    # Length. Of those that are set, the first to run out ends the run.
    epochs=unless_set(12),
    max_iter=None,
    max_minutes=None,
    # The step
    batch_size=16,  # images in an optimiser step, over all processes
    images_per_pass=2,  # images padded and run together; gradients accumulate over passes
    base_lr=2.5e-5,  # at base_batch_size; it follows batch_size by the square root
    base_batch_size=16,
    finetune_factor=None,  # on that rate, if init_checkpoint knows some of the classes
    lr_factors=dict(backbone=1.0),  # by module name, at any depth; nested ones multiply
    no_decay=[],  # regular expressions for the names of parameters without weight decay
    warmup_steps=500,  # cut short at a tenth of the run
    clip_norm=1.0,
    ema_decay=None,  # such as 0.999: evaluate and save a moving average of the weights
    max_skipped=5,  # stop after this many non-finite steps in a row
    # Evaluating, saving and logging
    evaluations=12,  # at most this many, an epoch or more apart, the last at the end; 0 for none
    eval_period=None,  # or every this many steps
    patience=None,  # stop after this many evaluations without a better AP
    checkpoint_minutes=15.0,
    checkpoint_period=None,  # also save every this many steps
    keep_checkpoints=2,
    log_period=20,  # steps between entries in metrics.json and TensorBoard
    hooks=[],  # Detectron2's, which run before ours
    writers=[
        L(JSONWriter)(json_file="${train.output_dir}/metrics.json"),
        L(TensorboardXWriter)(log_dir="${train.output_dir}", purge_step=None),
    ],
)

test = dict(
    min_size=training_size("min_size", 800),
    max_size=training_size("max_size", 1333),
    precision="fp32",
    score_threshold=0.0,
    second_look=False,
    tiles=False,  # also detect in overlapping tiles of about the size above
    tile_scale=0.0,  # by which tiles resize the image; 0 is full scale, or more for a small image
    fuse=True,  # see `fuse_for_inference`
    compile=False,
)

# Setting lr here takes the place of train.base_lr and its scaling.
optimizer = L(torch.optim.AdamW)(
    lr=None, weight_decay=1e-4, betas=[0.9, 0.999], eps=1e-8, fused=True
)

# Milestones count in units of which the last is the whole run, so the schedule stretches to fit.
lr_multiplier = L(MultiStepParamScheduler)(values=[1.0, 0.1, 0.01], milestones=[8, 11, 12])
