"""Version-1 deformable convolution, for ResNeXt-101-DCN."""

import torch
from torch import Tensor, nn
from torchvision.ops import DeformConv2d


class DeformableConv(DeformConv2d):
    """Takes the place of a 3x3 convolution, and equals it until the offsets learn."""

    def __init__(self, conv: nn.Conv2d) -> None:
        geometry = {name: getattr(conv, name) for name in ("stride", "padding", "dilation")}
        super().__init__(
            conv.in_channels, conv.out_channels, 3, groups=conv.groups, bias=False, **geometry
        )
        self.weight = conv.weight
        self.conv_offset = nn.Conv2d(conv.in_channels, 18, 3, **geometry)
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # the operator has no bf16 form
            x = x.float()
            y = super().forward(x, self.conv_offset(x))
        return y.contiguous(memory_format=torch.channels_last)
