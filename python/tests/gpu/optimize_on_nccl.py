"""`optimize` in a 4-rank job with uneven stages, on one GPU. PyTorch's runtime, NCCL and the gradients are real.

Ranks that share a GPU cannot compute side by side, so each stage is a small real layer whose F, I and W then hold the
stream for a fixed time without using the GPU. The gain is measured apart from `optimize`, in later steps.

usage: optimize_on_nccl.py [UNIT_MS [MESSAGE_MIB]]     Without a GPU it sleeps instead, over gloo.
"""

import ctypes
import json
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B

import debubble

RANKS, MICROBATCHES, WIDTH = 4, 8, 64
# Each stage's F in units. I and W each take as long.
STAGES = [0.8, 1.2, 1.0, 0.9, 1.1, 0.8, 1.0, 1.3]
ON_GPU = torch.cuda.device_count() > 0


def hold(seconds):
    if not ON_GPU:
        return time.sleep(seconds)
    stream, microseconds = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.c_void_p(int(seconds * 1e6))
    assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(stream, ctypes.CDLL("libc.so.6").usleep, microseconds) == 0


class Hold(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward_s, backward_s):
        ctx.seconds = backward_s
        hold(forward_s) if forward_s else None
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        hold(ctx.seconds)
        return gradient, None, None


class Stage(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.weight, self.seconds = torch.nn.Parameter(torch.randn(WIDTH, WIDTH) / WIDTH**0.5), seconds

    def forward(self, x):
        return torch.tanh(Hold.apply(x, self.seconds, self.seconds) @ Hold.apply(self.weight, 0, self.seconds))


def run_rank(rank, store, unit_s, message_bytes):
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    os.environ.update(NCCL_NET_PLUGIN="none", GLOO_SOCKET_IFNAME="lo")
    device = torch.device("cuda:0" if ON_GPU else "cpu")
    torch.set_num_threads(1)
    dist.init_process_group("nccl" if ON_GPU else "gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    own = range(rank, len(STAGES), RANKS)
    stages = [PipelineStage(Stage(STAGES[index] * unit_s).to(device), index, len(STAGES), device) for index in own]
    original = ScheduleInterleaved1F1B(stages, MICROBATCHES, loss_fn=torch.nn.functional.mse_loss)
    batch = torch.randn(MICROBATCHES * message_bytes // (4 * WIDTH), WIDTH, device=device)
    args, kwargs = [batch] * (rank == 0), {"target": batch if rank == RANKS - 1 else None}

    def step(schedule):
        for stage in stages:
            stage.submod.zero_grad()
        dist.barrier()
        start = time.perf_counter()
        schedule.step(*args, **kwargs)
        gradients = torch.stack([stage.submod.weight.grad for stage in stages]).cpu()
        dist.all_reduce(took := torch.tensor([time.perf_counter() - start], device=device), dist.ReduceOp.MAX)
        return took.item(), gradients

    start = time.perf_counter()
    faster = debubble.torch.optimize(original, *args, trial_steps=1, time_limit="3s", **kwargs)
    took, found = time.perf_counter() - start, faster.optimization
    if rank == 0:
        print(json.dumps(found.table), found.rows, sep="\n", flush=True)
    (before, expected), (after, gradients) = step(original), step(faster)
    dist.all_reduce(error := ((gradients - expected).norm() / expected.norm()).to(device), dist.ReduceOp.MAX)
    gain = before / after
    if rank == 0:
        print(
            f"{found.table.source['gpu']}: optimize took {took:.0f} s; a step went from {before:.3f} to {after:.3f} s"
        )
        print(f"gain {gain:.3f}, predicted {found.predicted_gain:.3f}; gradients differ by {error.item():.1e}")
        module = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 4096))
        if ON_GPU:
            print(debubble.torch.profile([module, module], torch.randn(4096, 4096), device=device), flush=True)
    dist.destroy_process_group()
    assert error < 1e-5 and gain >= (1.2 if ON_GPU else 1) and abs(gain / found.predicted_gain - 1) <= 0.05


if __name__ == "__main__":
    unit_ms, message_mib = [*map(float, sys.argv[1:]), *(120, 16)[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (f"{folder}/store", unit_ms / 1e3, int(message_mib * 2**20)), RANKS)
