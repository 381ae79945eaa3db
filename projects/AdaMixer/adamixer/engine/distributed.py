"""Starting and ending several processes, through Detectron2's `launch` or under `torchrun`."""

import atexit
import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from detectron2.utils import comm

from ..errors import UserError

T = TypeVar("T")

warnings.filterwarnings("ignore", "TypedStorage is deprecated", module="detectron2.utils.comm")


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def join_torchrun(device: torch.device) -> None:
    """Detectron2 ignores `torchrun`, and each process would train alone."""
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))


def stop_gloo_at_exit() -> None:
    """A Gloo thread that frees a tensor while Python shuts down aborts the process.

    The threads end only with the last reference to their group, and errors leave frames that hold
    one until the exit. NCCL is left alone, as ending it after an error can hang.
    """
    comm._get_global_gloo_group()  # all processes must make it together
    atexit.register(_stop_gloo)


def _stop_gloo() -> None:
    gc.collect()  # first, as DDP would wait for the threads without giving them the GIL
    if dist.is_initialized():
        dist.destroy_process_group(comm._get_global_gloo_group())
    comm._get_global_gloo_group.cache_clear()
    comm._LOCAL_PROCESS_GROUP = None


@contextmanager
def failing_together() -> Iterator[None]:
    """Raise one process's error in all, which would otherwise only find their connection closed."""
    own = None
    try:
        yield
    except (UserError, OSError) as error:
        own = error
    for failure in comm.all_gather(own):
        if failure:
            raise failure


def on_main(action: Callable[[], T]) -> T:
    """Run in the first process, and give all processes its result or its error."""
    with failing_together():
        result = action() if comm.is_main_process() else None
    return comm.all_gather(result)[0]
