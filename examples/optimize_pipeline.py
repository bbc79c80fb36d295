"""Trains a small pipeline whose schedule debubble has replaced, with or without GPUs.

usage: torchrun --standalone --nproc-per-node 2 optimize_pipeline.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B

import debubble

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
rank, ranks = dist.get_rank(), dist.get_world_size()

parts = nn.ModuleList(nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)) for _ in range(2)).to(device)
stages = [PipelineStage(part, rank + chunk * ranks, 2 * ranks, device) for chunk, part in enumerate(parts)]
optimizer = torch.optim.SGD(parts.parameters(), lr=0.1)
batch = torch.randn(256 * ranks, 256, device=device)
inputs, target = [batch] if rank == 0 else [], batch if rank == ranks - 1 else None

schedule = ScheduleInterleaved1F1B(stages, n_microbatches=2 * ranks, loss_fn=nn.MSELoss())
schedule = debubble.torch.optimize(schedule, *inputs, target=target)
for _ in range(3):
    optimizer.zero_grad()
    schedule.step(*inputs, target=target)
    optimizer.step()
dist.destroy_process_group()
