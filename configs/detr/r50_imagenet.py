"""Plain DETR from ImageNet weights alone, which takes 500 epochs on COCO."""

from .r50 import data, lr_multiplier, model, optimizer, test, train

train.init_checkpoint = ""
train.epochs = 500
