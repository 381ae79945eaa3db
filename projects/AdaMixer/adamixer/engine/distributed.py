"""Starting several processes, through Detectron2's `launch` or under `torchrun`."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from detectron2.utils import comm

from ..errors import UserError

T = TypeVar("T")


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def join_torchrun(device: torch.device) -> None:
    """Detectron2 ignores `torchrun`, and each process would train alone."""
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))


def on_main(action: Callable[[], T]) -> T:
    """Run in the first process, and give all processes its result or its error."""
    outcome: Any = None
    if comm.is_main_process():
        try:
            outcome = action()
        except UserError as error:
            outcome = error
    outcome = comm.all_gather(outcome)[0]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome
