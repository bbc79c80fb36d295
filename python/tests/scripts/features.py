"""Small jobs that use what PyTorch builds on its collectives. They assert on values, so real data must flow.

usage: torchrun --nproc-per-node RANKS features.py NAME
"""

import contextlib

import torch
import torch.distributed as dist
from mapping import CASES, case, main
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe, ScheduleInterleaved1F1B, SplitPoint, pipeline
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))


def train(model, steps=2):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(torch.randn(4, 8, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@case("safe", ranks=3)
def every_collective(rank):
    def own(size=1):
        return torch.full((size,), rank + 1.0, device="cuda")

    for op, expected in [("SUM", 6), ("AVG", 2), ("PRODUCT", 6), ("MIN", 1), ("MAX", 3)]:
        dist.all_reduce(x := own(), getattr(dist.ReduceOp, op))
        assert x.item() == expected
    dist.broadcast(x := own(), 2)
    assert x.item() == 3
    dist.reduce(x := own(), 1)
    assert rank != 1 or x.item() == 6
    dist.all_gather_into_tensor(x := own(3), own())
    assert x.tolist() == [1, 2, 3]
    dist.all_gather(parts := [own(size) for size in (1, 2, 3)], own(rank + 1))
    assert torch.cat(parts).tolist() == [1, 2, 2, 3, 3, 3]
    dist.reduce_scatter_tensor(x := own(), torch.arange(3.0, device="cuda"))
    assert x.item() == 3 * rank
    dist.reduce_scatter(x := own(), [own(), own(), own()])
    assert x.item() == 6
    dist.all_to_all_single(x := own(3), own(3))
    assert x.tolist() == [1, 2, 3]
    dist.all_to_all(parts := [own(size) for size in (1, 2, 3)], [own(rank + 1)] * 3)
    assert torch.cat(parts).tolist() == [1, 2, 2, 3, 3, 3]
    dist.gather(own(), parts := [own(), own(), own()] if rank == 1 else None, 1)
    assert rank != 1 or torch.cat(parts).tolist() == [1, 2, 3]
    dist.scatter(x := own(), list(torch.arange(3.0, device="cuda").split(1)) if rank == 2 else None, 2)
    assert x.item() == rank


@case("safe", ranks=3)
def objects(rank):
    dist.all_gather_object(found := [None] * 3, "x" * rank)
    assert found == ["", "x", "xx"]
    dist.broadcast_object_list(found := [{"rank": rank}], 1)
    assert found == [{"rank": 1}]
    dist.gather_object(rank, found := [None] * 3 if rank == 0 else None)
    assert rank or found == [0, 1, 2]
    dist.scatter_object_list(found := [None], ["a", "bb", "ccc"])
    assert len(found[0]) == rank + 1
    if rank < 2:
        (dist.recv_object_list if rank else dist.send_object_list)(found, 1 - rank)
        assert found == ["a"]


@case("unsafe")
def both_receive_an_object_first(rank):
    dist.recv_object_list([None], 1 - rank)
    dist.send_object_list([rank], 1 - rank)


@case("safe")
def fsdp1(rank):
    policy = ModuleWrapPolicy([nn.Linear])
    model = FullyShardedDataParallel(network(), auto_wrap_policy=policy, device_id=torch.cuda.current_device())
    train(model)
    assert model.state_dict()["0.weight"].shape == (16, 8)


@case("safe", ranks=4, eager=True)
def tensor_parallel_with_fsdp2(rank):
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(network().cuda(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(fully_shard(model, mesh=mesh["dp"]))


@case("safe")
def dtensor_changes_its_shard(rank):
    whole = torch.arange(16.0, device="cuda").view(4, 4)
    columns = distribute_tensor(whole, init_device_mesh("cuda", (2,)), [Shard(0)]).redistribute(placements=[Shard(1)])
    assert torch.equal(columns.to_local(), whole.chunk(2, 1)[rank])


@case("unsafe")
def dtensor_draws_on_one_rank(rank):
    tensor = distribute_tensor(torch.ones(4, 4, device="cuda"), init_device_mesh("cuda", (2,)), [Shard(0)])
    if rank == 0:
        tensor.normal_()
    tensor.full_tensor().sum().item()


@case("safe")
def ddp_with_autocast(rank):
    model = DistributedDataParallel(network().cuda(), device_ids=[torch.cuda.current_device()])
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
    for _ in range(2):
        with torch.autocast("cuda"):
            output = checkpoint(model, torch.randn(4, 8).cuda(), use_reentrant=False)
        assert output.dtype == torch.float16 and output.is_cuda and scaler.is_enabled()
        scaler.scale(output.float().mean()).backward()
        scaler.step(optimizer)
        scaler.update()


def uneven_batches(rank, joins):
    model = DistributedDataParallel(network().cuda())
    with model.join() if joins else contextlib.nullcontext():
        train(model, steps=2 + rank)
    dist.barrier()


@case("unsafe")
def ddp_with_uneven_batches(rank):
    uneven_batches(rank, joins=False)


@case("safe")
def ddp_joins_uneven_batches(rank):
    uneven_batches(rank, joins=True)


@case("safe")
def interleaved_pipeline(rank):
    device = torch.device("cuda", torch.cuda.current_device())
    stages = [PipelineStage(network().cuda(), index, 4, device) for index in (rank, rank + 2)]
    schedule, x = ScheduleInterleaved1F1B(stages, 4, loss_fn=nn.MSELoss()), torch.randn(8, 8, device=device)
    schedule.step(target=x) if rank else schedule.step(x)


@case("safe")
def traced_pipeline(rank):
    x = torch.randn(4, 8, device="cuda")
    pipe = pipeline(network().cuda(), (x[:2],), split_spec={"2": SplitPoint.BEGINNING})
    output = ScheduleGPipe(pipe.build_stage(rank, x.device), 2).step(*[x] * (rank == 0))
    assert rank == 0 or output.shape == (4, 8)


@case("safe")
def sync_batch_norm_equals_one_batch(rank):
    torch.manual_seed(0)
    x, weights, rows = torch.randn(8, 3, 5).cuda(), torch.randn(8, 3, 5).cuda(), [slice(3), slice(3, 8)][rank]
    results = []
    for norm, own in (nn.BatchNorm1d(3).cuda(), slice(8)), (nn.SyncBatchNorm(3).cuda(), rows):
        (norm((batch := x.clone().requires_grad_())[own]) * weights[own]).sin().sum().backward()
        results.append([batch.grad[rows], norm.running_mean, norm.running_var, norm.weight.grad, norm.bias.grad])
    for gradient in results[1][-2:]:
        dist.all_reduce(gradient)
    torch.testing.assert_close(*results)


@case("safe")
def ring_attention_equals_whole_attention(rank):
    def attend(x):
        output = nn.functional.scaled_dot_product_attention(x.requires_grad_(), x, x, is_causal=True)
        output.square().sum().backward()
        return [output.detach(), x.grad]

    torch.manual_seed(0)
    x = torch.randn(1, 2, 16, 16, dtype=torch.float16).cuda()
    expected = [each.clone() for each in attend(x.clone())]
    with context_parallel(init_device_mesh("cuda", (2,)), buffers=[x, *expected], buffer_seq_dims=[2] * 3):
        torch.testing.assert_close(attend(x.clone()), expected, atol=0.05, rtol=0.05)


@case("safe")
def older_api(rank):
    dist.all_reduce(x := torch.cuda.FloatTensor([1.0]))
    assert x.item() == 2 and x.type() == "torch.cuda.FloatTensor" and isinstance(x, torch.cuda.FloatTensor)
    assert torch.ones(2).type(torch.cuda.HalfTensor).is_cuda and not isinstance(x, torch.FloatTensor)
    assert not torch.LongTensor([1]).is_cuda and not torch.Tensor([1.0]).is_cuda
    assert nn.LSTM(1, 2).cuda()(nn.LazyLinear(1).cuda()(x[None]))[0].shape == (1, 2)


@case("safe")
def device_api(rank):
    torch.set_default_device("cuda")
    generator, side = torch.Generator("cuda").manual_seed(1), torch.Stream("cuda")
    with torch.cuda.device(torch.accelerator.current_device_index()), side:
        dist.all_reduce(x := torch.rand(4, generator=generator))
    torch.accelerator.current_stream().wait_stream(side)
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    torch.cuda.default_generators[torch.cuda.current_device()].set_state(torch.cuda.random.get_rng_state())
    torch.cuda.reset_peak_memory_stats()
    assert x.device.type == "cuda" and x.cpu().device.type == "cpu" and x.cpu().numpy().shape == (4,)
    assert torch.cuda.get_device_name() and torch.cuda.get_device_capability() >= (7, 0)
    torch.accelerator.synchronize()


if __name__ == "__main__":
    main(CASES)
