"""Plain DETR from ImageNet weights alone, which takes 500 epochs on COCO."""

from adamixer.config import unless_set

from .r50 import data, lr_multiplier, model, optimizer, test, train

train.init_checkpoint = ""
train.epochs = unless_set(500)
