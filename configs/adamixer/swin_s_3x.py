"""Table 5: Swin-S."""

from .r50_3x import data, lr_multiplier, model, optimizer, test, train

model.backbone.name = "swin_small_patch4_window7_224.ms_in1k"
model.backbone.freeze_stem = False
model.backbone.output_norm = True
# The last two let it take any image size, and shift its windows in the last stage too.
model.backbone.options = dict(drop_path_rate=0.2, strict_img_size=False, always_partition=True)
train.warmup_steps = 1000
train.no_decay = ["norm", "relative_position_bias", r"_head\.1\."]
