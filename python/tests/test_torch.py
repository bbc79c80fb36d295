"""`debubble.torch`, on the CPU."""

import os
import random
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import schedules
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

import debubble

CPU, LOSS = torch.device("cpu"), nn.functional.mse_loss
BUILT_INS = {
    "Schedule1F1B": ("1f1b", [1]),
    "ScheduleGPipe": ("gpipe", [1]),
    "ScheduleInterleaved1F1B": ("interleaved", [1, 5]),
    "ScheduleLoopedBFS": ("looped-bfs", [1, 5]),
    "ScheduleInterleavedZeroBubble": ("interleaved-zb", [1, 5]),
    "ScheduleZBVZeroBubble": ("zb-v", [1, 6]),
    "ScheduleDualPipeV": ("dualpipe-v", [1, 6]),
}


def build(kind, modules, indices, microbatches, loss_fn=LOSS, example=None):
    """With an example of a stage's input and output, PyTorch infers no shapes."""
    count, shapes = dist.get_world_size() * len(indices), {"input_args": example, "output_args": example}
    stages = [pipelining.PipelineStage(*each, count, CPU, **shapes) for each in zip(modules, indices, strict=True)]
    is_single = issubclass(kind, schedules.PipelineScheduleSingle)
    return kind(stages[0] if is_single else stages, microbatches, loss_fn=loss_fn)


@pytest.fixture
def rank_1_of_4():
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=4)
    yield lambda kind, own, **options: build(kind, [nn.Identity() for _ in own], own, 8, **options)
    dist.destroy_process_group()


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_live_schedule_has_the_order_of_its_built_in(rank_1_of_4, name):
    built_in, own = BUILT_INS[name]
    schedule = rank_1_of_4(getattr(pipelining, name), own)
    assert debubble.torch.check(schedule).verdict == "safe"
    assert debubble.export(schedule, to="pytorch").text == debubble.export(built_in, to="pytorch").text
    ideal = debubble.simulate(built_in, transfer_time=0.2).step_time_ns
    assert debubble.torch.simulate(schedule, transfer_time=0.2).step_time_ns >= ideal


@pytest.mark.parametrize("name", ["ScheduleGPipe", "ScheduleInterleaved1F1B"])
def test_without_a_loss_it_is_inference(rank_1_of_4, name):
    result = debubble.simulate(rank_1_of_4(getattr(pipelining, name), own := BUILT_INS[name][1], loss_fn=None))
    assert (result.verdict, result.workers[0].busy_ns) == ("safe", 8_000_000 * len(own))


def test_a_live_schedule_is_checked_as_it_stands(rank_1_of_4):
    schedule = rank_1_of_4(pipelining.ScheduleInterleaved1F1B, [1, 5])
    row = schedule.pipeline_order_with_comms[2]
    first, second = [index for index, action in enumerate(row) if str(action) in ("2RECV_F0", "2RECV_F1")]
    row[first], row[second] = row[second], row[first]
    assert debubble.check(schedule).verdict == "unsafe"


def test_the_base_class_runs_in_lockstep_and_another_loop_is_refused(rank_1_of_4):
    class Own(pipelining.ScheduleGPipe):
        def _step_microbatches(self): ...

    schedule = rank_1_of_4(schedules.PipelineScheduleMulti, [1, 5])
    schedule.pipeline_order = rank_1_of_4(pipelining.ScheduleLoopedBFS, [1, 5]).pipeline_order
    assert debubble.check(schedule).verdict == "safe"
    schedule.pipeline_order[1] = [action for action in schedule.pipeline_order[1] if action]
    assert debubble.check(schedule).verdict == "unsafe"
    with pytest.raises(ValueError, match="Own runs a loop of its own"):
        debubble.check(rank_1_of_4(Own, [1]))


class Reentrant(nn.Linear):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=True) if x.requires_grad else super().forward(x)


def noisy():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Tanh())


def state(modules):
    whole = nn.ModuleList(modules)
    tensors = [*whole.state_dict().values(), *(each.grad for each in whole.parameters()), torch.get_rng_state()]
    return [
        each if each is None else getattr(each, "_local_tensor", each).tolist() for each in tensors
    ], random.getstate()


def test_profile_gives_a_table_and_changes_nothing(tmp_path):
    stages = [nn.Embedding(10, 8), noisy(), nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 4))]
    tokens = torch.randint(10, (32,))
    nn.Sequential(*stages)(tokens).sum().backward()
    before = state(stages)
    table = debubble.torch.profile(stages, tokens, nn.functional.cross_entropy, target=tokens % 4, repeats=2)
    assert state(stages) == before
    assert [stage.get("message_bytes") for stage in table["stages"]] == [32 * 8 * 4, 32 * 8 * 4, None]
    # The last stage keeps its tanh and its log-softmax, the loss and the loss's total weight.
    assert table["stages"][2]["costs"]["activation_bytes"] == 4 * (32 * 64 + 32 * 4 + 2)
    table.save(tmp_path / "table.json")
    results = [debubble.simulate("zb-h1", workers=3, costs=each) for each in (table, tmp_path / "table.json")]
    assert results[0].step_time_ns == results[1].step_time_ns
    assert {cost.origin for cost in results[0].costs if cost.cost in ("forward", "backward-weight")} == {"measured"}


def test_profile_says_what_it_cannot_do():
    with pytest.warns(UserWarning, match="cannot split stage 1"):
        table = debubble.torch.profile([nn.Linear(8, 8), Reentrant(8, 8)], torch.ones(4, 8), LOSS, repeats=1)
    assert table["stages"][1]["costs"]["backward_weight"] == {"mean_ns": 0}
    with pytest.raises(ValueError, match="stage 1 cannot run on its input"):
        debubble.torch.profile([nn.Linear(8, 8), nn.Linear(9, 9)], torch.ones(4, 8), LOSS)


def optimized(kind, make, chunks, example=None, **options):
    """Optimizes a schedule, and holds the result against it. Any gain will do: this is no benchmark."""
    rank, batch = dist.get_rank(), torch.randn(16, 8)
    modules = [make() for _ in range(chunks)]
    original = build(kind, modules, range(rank, 2 * chunks, 2), 4, example=example)
    args, kwargs = [batch] * (rank == 0), {"target": batch if rank == 1 else None}
    before = state(modules)
    schedule = debubble.torch.optimize(
        original, *args, **{"min_gain": 0, "trial_steps": 1, "time_limit": "50ms", **options}, **kwargs
    )
    assert state(modules) == before

    found = schedule.optimization
    dist.all_gather_object(everyone := [None, None], found)
    assert everyone[0] == everyone[1] and found.is_replaced == (schedule is not original)
    gradients = []
    for each in original, schedule:
        nn.ModuleList(modules).eval().zero_grad()
        each.step(*args, **kwargs)
        gradients.append([parameter.grad.clone() for parameter in nn.ModuleList(modules).parameters()])
    torch.testing.assert_close(*[[getattr(one, "_local_tensor", one) for one in each] for each in gradients])
    return found


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=240), 2, rank)
    interleaved = pipelining.ScheduleInterleaved1F1B
    for kind, chunks in (interleaved, 2), (pipelining.Schedule1F1B, 1), (pipelining.ScheduleGPipe, 1):
        found = optimized(kind, noisy, chunks)
        assert found.is_replaced and debubble.check(found.rows).verdict == "safe", found.message

    # PyTorch 2.16 cannot infer shapes through a reentrant checkpoint.
    found = optimized(interleaved, lambda: Reentrant(8, 8), 2, example=torch.empty(4, 8, requires_grad=True))
    assert found.is_replaced and "backwards stay whole" in found.message, found.message
    own = dist.device_mesh.init_device_mesh("cpu", (2, 1), mesh_dim_names=("pp", "dp"))["dp"]
    found = optimized(interleaved, lambda: fully_shard(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), mesh=own), 2)
    assert found.is_replaced, found.message

    assert "predicted to be only" in optimized(pipelining.Schedule1F1B, noisy, 1, min_gain=100).message
    assert "no schedule fits" in optimized(pipelining.Schedule1F1B, noisy, 1, memory_limit=100).message
    with pytest.raises(ValueError, match="memory_limit"):
        optimized(pipelining.Schedule1F1B, noisy, 1, memory_limit="plenty")
    dist.destroy_process_group()


def test_optimize_in_a_job_of_two_ranks(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), 2)
