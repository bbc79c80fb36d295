"""Profile Schedule1F1B on a small model, and write a trace of each rank for `debubble import`.

    torchrun --standalone --nproc-per-node 2 examples/profile_1f1b.py traces

Each rank takes a GPU if there are enough, and else all run on the CPU.
"""

import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.profiler import profile, record_function

WIDTH, ROWS, MICROBATCHES = 1024, 512, 4


class AnnotatedStage(PipelineStage):
    """A stage that names its actions as PyTorch's multi-stage runtime does."""

    def forward_one_chunk(self, microbatch: int, *args: Any, **kwargs: Any) -> Any:
        with record_function(f"PP:{self.stage_index}F{microbatch}"):
            return super().forward_one_chunk(microbatch, *args, **kwargs)

    def backward_one_chunk(self, microbatch: int, *args: Any, **kwargs: Any) -> Any:
        with record_function(f"PP:{self.stage_index}B{microbatch}"):
            return super().backward_one_chunk(microbatch, *args, **kwargs)


def main(folder: Path) -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Later stages have more layers, so that the table has something to show.
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(2 + 2 * rank))).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = Schedule1F1B(AnnotatedStage(model, rank, ranks, device), MICROBATCHES, loss_fn=torch.nn.MSELoss())
    batch = torch.randn(MICROBATCHES * ROWS, WIDTH, device=device)

    def step() -> None:
        optimizer.zero_grad()
        schedule.step(*([batch] if rank == 0 else []), target=batch if rank == ranks - 1 else None)
        optimizer.step()

    step()  # The first step connects channels and allocates, so it is left out.
    with profile() as profiler:
        for _ in range(3):
            step()
        if on_gpus:
            torch.cuda.synchronize()
    folder.mkdir(exist_ok=True)
    profiler.export_chrome_trace(str(folder / f"rank{rank}.json"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
