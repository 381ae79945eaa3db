"""timm's ResNets with their batch norms, ReLUs and additions fused into the convolutions."""

from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from .layers import FusedConv


def _fuse(conv: nn.Module, norm: nn.Module, relu: bool, constant: bool) -> nn.Module:
    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        return FusedConv(conv, norm, relu, constant)
    return nn.Sequential(conv, norm, nn.ReLU() if relu else nn.Identity())  # deformable, for one


class FusedBlock(nn.Module):
    def __init__(self, block: Any, constant: bool) -> None:
        super().__init__()
        names = "123" if isinstance(block, Bottleneck) else "12"
        *first, last = [(getattr(block, f"conv{i}"), getattr(block, f"bn{i}")) for i in names]
        self.first = nn.Sequential(*(_fuse(*pair, True, constant) for pair in first))
        self.last = FusedConv(*last, True, constant)
        self.shortcut: nn.Module = nn.Identity()
        if block.downsample is not None:
            *pool, conv, norm = block.downsample
            self.shortcut = nn.Sequential(*pool, _fuse(conv, norm, False, constant))

    @staticmethod
    def fits(block: Any) -> bool:
        """Only the classic block: no attention, anti-aliasing, drop path or other activation."""
        if type(block) not in (BasicBlock, Bottleneck):
            return False
        last = block.conv3 if isinstance(block, Bottleneck) else block.conv2
        classic = {"conv": nn.Conv2d, "bn": nn.BatchNorm2d, "act": nn.ReLU}
        parts = dict(block.named_children())
        return type(last) is nn.Conv2d and all(
            name in ("downsample", "conv2") or type(part) is classic.get(name[:-1], nn.Identity)
            for name, part in parts.items()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.first(x), self.shortcut(x))


def fuse_resnet(body: Any, inference: bool) -> None:
    """Rewrite the body in place. Other kinds of backbone stay as they are."""
    if not all(hasattr(body, name) for name in ("conv1", "bn1", "act1", "layer1")):
        return

    def constant(*modules: nn.Module) -> bool:
        return inference or not any(p.requires_grad for m in modules for p in m.parameters())

    before = [body.conv1, body.bn1]
    if type(body.act1) is nn.ReLU:
        body.conv1 = _fuse(body.conv1, body.bn1, True, constant(*before))
        body.bn1, body.act1 = nn.Identity(), nn.Identity()
    for name, stage in body.named_children():
        if name.startswith("layer"):
            for index, block in enumerate(stage):
                before.append(block)  # a frozen block still passes gradient to those before it
                if FusedBlock.fits(block):
                    stage[index] = FusedBlock(block, constant(*before))
