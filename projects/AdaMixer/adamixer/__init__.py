"""AdaMixer and two-pass DETR for Detectron2."""
