"""Any timm model as a backbone."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import timm
from torch import Tensor, nn

from ..errors import UserError
from .deformable import DeformableConv

# A checkpoint's config reaches timm through `options`, and these would make it open files.
_LOADING_OPTIONS = ("pretrained", "checkpoint", "cache_dir")


def require_timm_model(name: str) -> None:
    if ":" in name or not timm.is_model(name):
        near = difflib.get_close_matches(name.split(".")[0], timm.list_models(), 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise UserError(f"timm has no model named {name!r}.{hint}")


class TimmBackbone(nn.Module):
    """The last `levels` feature maps of a timm model. Building one downloads nothing.

    Args:
        name: timm's name, with the tag of its ImageNet weights, such as `resnet50.tv_in1k`.
        skip: leave out this many of the coarsest maps, and the layers that only they need.
        freeze_stem: freeze everything up to the end of the stage at stride 4.
        batch_norm: `frozen_statistics` (scale and bias train), `frozen`, or `train`.
        deformable: stages, such as `layer2`, whose 3x3 convolutions become deformable.
        output_norm: a layer norm on each map, as Swin has in detectors.
        options: further arguments for `timm.create_model`.
    """

    def __init__(
        self,
        *,
        name: str,
        levels: int = 4,
        skip: int = 0,
        freeze_stem: bool = True,
        batch_norm: str = "frozen_statistics",
        deformable: Sequence[str] = (),
        output_norm: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.name, self.options = name, dict(options or {})
        self.indices = tuple(range(-levels - skip, -skip))
        require_timm_model(name)
        if any(option.startswith(_LOADING_OPTIONS) for option in self.options):
            raise UserError("Backbone options cannot load weights; use train.backbone_weights.")
        if batch_norm not in ("frozen_statistics", "frozen", "train"):
            raise UserError(f"batch_norm is frozen_statistics, frozen or train, not {batch_norm}.")
        try:
            self.body = self.create()
        except (RuntimeError, TypeError, IndexError, AssertionError) as error:
            raise UserError(f"timm cannot give {levels} levels of {name}: {error}") from error

        info = self.body.feature_info
        self.channels: list[int] = info.channels()
        self.strides: list[int] = info.reduction()
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        self.pixel_mean = [255 * value for value in self.body.pretrained_cfg["mean"]]
        self.pixel_std = [255 * value for value in self.body.pretrained_cfg["std"]]
        self.output_norms = nn.ModuleList(
            nn.LayerNorm(channels) if output_norm else nn.Identity() for channels in self.channels
        )
        for stage in deformable:
            self._make_deformable(stage)

        self.batch_norm = batch_norm
        if batch_norm == "frozen":
            for norm in self._batch_norms():
                norm.requires_grad_(False)
        if freeze_stem:
            self._freeze_through([level["module"] for level in info if level["reduction"] <= 4])
        self.train()

    def create(self, **loading: Any) -> Any:
        """The timm model behind this backbone."""
        return timm.create_model(
            self.name, features_only=True, out_indices=self.indices, **self.options, **loading
        )

    def _make_deformable(self, stage: str) -> None:
        if not hasattr(self.body, stage):
            raise UserError(f"{self.name} has no stage named {stage!r} to make deformable.")
        for block in getattr(self.body, stage):
            block.conv2 = DeformableConv(block.conv2)

    def _freeze_through(self, stages: list[str]) -> None:
        # timm writes `stages.0` as `stages_0` in some of its feature extractors.
        prefixes = tuple(f"{stage}.".replace("_", ".") for stage in stages)
        reached = False
        for name, parameter in reversed(list(self.body.named_parameters())):
            reached = reached or name.replace("_", ".").startswith(prefixes)
            if reached:
                parameter.requires_grad_(False)

    def _batch_norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for norm in self._batch_norms():
            norm.training = mode and self.batch_norm == "train" and norm.weight.requires_grad
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, 3, H, W] -> maps [B, channels, H / stride, W / stride]."""
        maps = self.body(images)
        if not self.channels_last:
            maps = [level.permute(0, 2, 3, 1) for level in maps]
        return [norm(level).permute(0, 3, 1, 2) for norm, level in zip(self.output_norms, maps)]
