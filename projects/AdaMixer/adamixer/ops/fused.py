"""3D sampling as one Triton kernel. Triton is optional, so it is imported on first use."""

from torch import Tensor

from ..errors import UserError
from .plain import Sampler


class FusedSampler(Sampler):
    """One launch for all levels, and one for their gradients.

    As with `grid_sample` on a GPU, the maps' gradients are summed in no fixed order.
    """

    def __init__(self, maps: list[Tensor], strides: list[int]) -> None:
        super().__init__(maps, strides)
        try:
            from .fused_kernels import INTERPRETED
        except ImportError as error:
            raise UserError(
                f"The fused sampler needs Triton ({error}). Run `pip install triton`, in the "
                "version that goes with your PyTorch, or choose the sampler 'gathered'."
            ) from error
        if not (maps[0].is_cuda or INTERPRETED):
            raise UserError(
                f"The fused sampler needs a CUDA GPU, but the model is on {maps[0].device}. Choose "
                "the sampler 'gathered', or set TRITON_INTERPRET=1 to debug the kernel, slowly."
            )
        # [B, H, W, G * C]: one copy for all stages, and none if the maps are channels-last.
        self.levels = [level.permute(0, 2, 3, 1).contiguous() for level in maps]

    def __call__(self, points: Tensor) -> Tensor:
        from .fused_kernels import sample

        return sample(points.float(), self.levels, self.strides)
