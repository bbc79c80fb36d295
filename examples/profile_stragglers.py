"""Profile small jobs that are healthy, have a slow rank or have a stalling host, for `debubble diagnose`.

    torchrun --standalone --nproc-per-node 4 examples/profile_stragglers.py traces ddp fsdp 1f1b

It writes traces/JOB-FAULT/rankN.json.gz, with no annotations of its own. Rank 1 has the fault. 1f1b has two stages,
and as many replicas as the ranks allow. Ranks share GPUs if there are too few, and run on the CPU if there is none.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.profiler import profile, schedule

WIDTH, ROWS, MICROBATCHES, STEPS = 256, 64, 4, 4
STALL_SECONDS = 0.25
ON_GPU = torch.cuda.is_available()


class Block(torch.nn.Module):
    """Much compute on few weights and a small input, so that slow links do not hide it."""

    copies = 4096 if ON_GPU else 4
    slowdown = 1

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.layers(rows.repeat(self.copies * self.slowdown, 1, 1)).mean(0)


def build(job: str, device: torch.device) -> Callable[[], None]:
    """The function that runs one step."""
    model: torch.nn.Module = torch.nn.Sequential(Block(), Block()).to(device)
    batch = torch.randn(MICROBATCHES * ROWS, WIDTH, device=device)
    if job == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    elif job == "fsdp":
        for module in [*model.children(), model]:
            fully_shard(module)
    else:
        mesh = init_device_mesh(device.type, (2, dist.get_world_size() // 2), mesh_dim_names=("pp", "dp"))
        index = mesh.get_local_rank("pp")
        stage = PipelineStage(model, index, 2, device, group=mesh.get_group("pp"))
        pipeline = Schedule1F1B(stage, MICROBATCHES, loss_fn=torch.nn.MSELoss())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def step() -> None:
        optimizer.zero_grad()
        if job == "1f1b":
            pipeline.step(*([batch] if index == 0 else []), target=batch if index == 1 else None)
            gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
            dist.all_reduce(gradients, group=mesh.get_group("dp"))
        else:
            model(batch).square().mean().backward()
        optimizer.step()
        if ON_GPU:
            torch.cuda.synchronize()

    return step


def record(step: Callable[[], None], fault: str, folder: Path) -> None:
    is_faulty = dist.get_rank() == 1
    Block.slowdown = 2 if is_faulty and fault == "slow" else 1
    step()
    with profile(schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1)) as profiler:
        for number in range(STEPS + 1):
            if is_faulty and fault == "stall" and number % 2 == 0:
                time.sleep(STALL_SECONDS)
            step()
            profiler.step()
    folder.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(folder / f"rank{dist.get_rank()}.json.gz"))


def main(folder: Path, jobs: list[str]) -> None:
    local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    device = torch.device(f"cuda:{local_rank % gpus}" if ON_GPU else "cpu")
    if ON_GPU:
        torch.cuda.set_device(device)
    if 0 < gpus < int(os.environ["LOCAL_WORLD_SIZE"]):
        # NCCL lets ranks share a GPU only if they seem to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{local_rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    for job in jobs:
        step = build(job, device)
        for fault in ("healthy", "slow", "stall"):
            record(step, fault, folder / f"{job}-{fault}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
