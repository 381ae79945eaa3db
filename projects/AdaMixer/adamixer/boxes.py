"""Box geometry. Boxes are [..., 4], xyxy unless named otherwise, and broadcast."""

import torch
from torch import Tensor


def to_xyzr(boxes: Tensor) -> Tensor:
    """AdaMixer's position: centre, log2 of the scale, and log2 of height over width."""
    x0, y0, x1, y1 = boxes.unbind(-1)
    log_w, log_h = (x1 - x0).log2(), (y1 - y0).log2()
    return torch.stack([(x0 + x1) / 2, (y0 + y1) / 2, (log_w + log_h) / 2, log_h - log_w], -1)


def xyzr_size(xyzr: Tensor) -> Tensor:
    """Width and height, [..., 2]. Eq. 2, with the release's r / 2 in place of r."""
    z, r = xyzr[..., 2], xyzr[..., 3]
    return 2 ** torch.stack([z - r / 2, z + r / 2], -1)


def from_xyzr(xyzr: Tensor) -> Tensor:
    """Eq. 1-2."""
    centre, half = xyzr[..., :2], xyzr_size(xyzr) / 2
    return torch.cat([centre - half, centre + half], -1)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    # Edge by edge: PyTorch is several times slower over a last axis of two.
    ax0, ay0, ax1, ay1, bx0, by0, bx1, by1 = (e.contiguous() for x in (a, b) for e in x.unbind(-1))
    width = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp(min=0)
    return width * (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp(min=0)


def intersection_over_foreground(a: Tensor, b: Tensor) -> Tensor:
    """The share of `a` that lies inside `b`."""
    return intersection(a, b) / area(a).clamp(min=1e-6)


def iou(a: Tensor, b: Tensor) -> Tensor:
    overlap = intersection(a, b)
    return overlap / (area(a) + area(b) - overlap).clamp(min=1e-6)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """One form for matching and the loss; torchvision's loss would wait for the GPU."""
    overlap = intersection(a, b)
    union = (area(a) + area(b) - overlap).clamp(min=1e-6)
    sides = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    hull = (sides[..., 0] * sides[..., 1]).clamp(min=1e-6)
    return overlap / union - (hull - union) / hull
