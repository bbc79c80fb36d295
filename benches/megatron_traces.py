"""Profile Megatron Core's own GPT, pipeline schedules and DDP, healthy and with a fault, for `debubble diagnose`.

    torchrun --standalone --nproc-per-node 4 benches/megatron_traces.py traces 1f1b interleaved tensor deep

It writes traces/JOB-FAULT/rankN.json.gz with no annotations, and prints each mean step. Rank 1 has the fault. The model
is tiny, and each layer also holds its stream for a fixed time, so ranks that share a GPU do not slow each other.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.transformer_config import TransformerConfig
from torch.profiler import profile, schedule

# Tensor-parallel size, pipeline-parallel size and chunks.
JOBS = {"1f1b": (1, 2, 1), "interleaved": (1, 2, 2), "tensor": (2, 2, 1), "deep": (1, 4, 1)}
LAYERS, TOKENS, MICROBATCHES, STEPS = 4, 64, 4, 4
FORWARD_CYCLES = 60_000_000
STALL_SECONDS = 0.4


class Hold(torch.autograd.Function):
    slowdown = 1.0

    @staticmethod
    def forward(_: Any, hidden: torch.Tensor) -> torch.Tensor:
        torch.cuda._sleep(int(FORWARD_CYCLES * Hold.slowdown))
        return hidden.clone()

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> torch.Tensor:
        torch.cuda._sleep(int(2 * FORWARD_CYCLES * Hold.slowdown))
        return gradient


def chunk(config: TransformerConfig, index: int | None) -> torch.nn.Module:
    first = parallel_state.is_pipeline_first_stage(ignore_virtual=index is None, vp_stage=index)
    last = parallel_state.is_pipeline_last_stage(ignore_virtual=index is None, vp_stage=index)
    model = GPTModel(config, get_gpt_layer_local_spec(), 256, TOKENS, first, last, vp_stage=index).cuda()
    for layer in model.decoder.layers:
        layer.mlp.register_forward_pre_hook(lambda _, inputs: (Hold.apply(inputs[0]), *inputs[1:]))
    return DistributedDataParallel(config, DistributedDataParallelConfig(overlap_grad_reduce=True), model)


def forward_step(batches: Iterator[torch.Tensor], model: torch.nn.Module) -> tuple[torch.Tensor, Callable[..., Any]]:
    tokens = next(batches)
    return model(tokens, tokens, None, labels=tokens), lambda losses: (losses.mean(), {})


def build(tensor: int, pipeline: int, chunks: int) -> Callable[[], None]:
    """The function that runs one step."""
    virtual = chunks if chunks > 1 else None
    parallel_state.initialize_model_parallel(tensor, pipeline, virtual, create_gloo_process_groups=False)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=64,
        num_attention_heads=4,
        pipeline_dtype=torch.float32,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        virtual_pipeline_model_parallel_size=virtual,
        overlap_p2p_comm=chunks > 1,
        batch_p2p_comm=chunks == 1,
        finalize_model_grads_func=finalize_model_grads,
    )
    models = [chunk(config, index if virtual else None) for index in range(chunks)]
    config.no_sync_func = [model.no_sync for model in models] if virtual else models[0].no_sync
    optimizer = torch.optim.SGD([weight for model in models for weight in model.parameters()], lr=0.001)
    tokens = torch.arange(TOKENS, device="cuda")[None]

    def step() -> None:
        for model in models:
            model.zero_grad_buffer()
        get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=[repeat(tokens) for _ in models],
            model=models,
            num_microbatches=MICROBATCHES,
            seq_length=TOKENS,
            micro_batch_size=1,
        )
        for weight in optimizer.param_groups[0]["params"]:
            weight.grad = weight.main_grad
        optimizer.step()
        optimizer.zero_grad()
        # As for the gradient norm and the logged loss.
        norm = torch.zeros(1, device="cuda")
        dist.all_reduce(norm)
        norm.item()

    return step


def record(step: Callable[[], None], fault: str, folder: Path) -> None:
    is_faulty = dist.get_rank() == 1
    Hold.slowdown = 1.5 if is_faulty and fault == "slow" else 1
    step()
    ends = []
    with profile(schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1)) as profiler:
        for number in range(STEPS + 1):
            if is_faulty and fault == "stall" and number % 2 == 0:
                time.sleep(STALL_SECONDS)
            step()
            ends.append(time.monotonic())
            profiler.step()
    folder.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(folder / f"rank{dist.get_rank()}.json.gz"))
    if dist.get_rank() == 0:
        print(f"{folder.name}: {(ends[-1] - ends[0]) / STEPS * 1e3:.0f} ms a step", flush=True)


def main(folder: Path, jobs: list[str]) -> None:
    local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    torch.cuda.set_device(local_rank % gpus)
    if gpus < int(os.environ["LOCAL_WORLD_SIZE"]):
        # NCCL lets ranks share a GPU only if they seem to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{local_rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl")
    for job in jobs:
        step = build(*JOBS[job])
        for fault in ("healthy", "slow", "stall"):
            record(step, fault, folder / f"{job}-{fault}")
        parallel_state.destroy_model_parallel()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
