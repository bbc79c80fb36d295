"""A script that hangs, for `debubble capture`: only rank 0 logs, and logging averages the loss over all ranks."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def average(value: torch.Tensor) -> float:
    dist.all_reduce(value, dist.ReduceOp.AVG)
    return value.item()


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = DistributedDataParallel(torch.nn.Linear(16, 4).cuda())
loss = model(torch.randn(8, 16, device="cuda")).square().mean()
loss.backward()
if dist.get_rank() == 0:
    print("loss", average(loss.detach()))
dist.destroy_process_group()
