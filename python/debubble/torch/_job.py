"""Trial steps and measurements in a running job. Every rank calls each method, in the same order."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from .._live import stages_of
from ._meters import Stopwatch
from ._passes import Passes
from ._state import clear_gradients, local, size_of, synchronize

T = TypeVar("T")
# Summing microbatches in another order, in bf16, stays well under this share of a gradient's norm.
GRADIENT_TOLERANCE = 0.02
ROUND_TRIPS = 5


@dataclass
class Link:
    """One message between two stages."""

    time_ns: int
    # Whether its send ends before the receive is posted.
    is_buffered: bool


@contextlib.contextmanager
def overridden(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Has one object's method go through `wrapper`, which gets the method and then its arguments."""
    method, was_own = getattr(owner, name), name in vars(owner)
    setattr(owner, name, lambda *args, **kwargs: wrapper(method, *args, **kwargs))
    try:
        yield
    finally:
        setattr(owner, name, method) if was_own else delattr(owner, name)


def gather(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class Job:
    def __init__(self, schedule: Any, args: Any, kwargs: dict[str, Any], parameters: list[nn.Parameter]) -> None:
        self.schedule, self.args, self.kwargs, self.parameters = schedule, args, kwargs, parameters
        self.stages = stages_of(schedule)
        self.device = torch.device(self.stages[0].device)
        self.passes: dict[int, Passes] = {}
        self.message_bytes: dict[int, int] = {}

    def step(self, schedule: Any) -> int:
        """Runs a step, and gives the nanoseconds from a common start to the last rank's end."""
        clear_gradients(self.parameters)
        gather(None)
        synchronize(self.device)
        start = time.perf_counter_ns()
        schedule.step(*self.args, **self.kwargs)
        synchronize(self.device)
        took = time.perf_counter_ns() - start
        for stage in self.stages:
            stage.clear_runtime_states()
        return max(gather(took))

    def gradients(self, schedule: Any) -> list[Tensor | None]:
        """Runs a step in which each forward has its own seed, so that dropout does not depend on the order."""

        def seeded(index: int, forward: Any, microbatch: int, *args: Any, **kwargs: Any) -> Any:
            seed = microbatch * schedule._num_stages + index
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            return forward(microbatch, *args, **kwargs)

        with contextlib.ExitStack() as stack:
            for stage in self.stages:
                stack.enter_context(
                    overridden(stage, "forward_one_chunk", functools.partial(seeded, stage.stage_index))
                )
            self.step(schedule)
        return [None if each.grad is None else local(each.grad).to("cpu", copy=True) for each in self.parameters]

    @contextlib.contextmanager
    def watching_inputs(self) -> Iterator[None]:
        """Keeps the first microbatch that each stage and the loss are given."""

        def keep(stage: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
            if (index := stage.stage_index) in self.passes:
                return forward(*args, **kwargs)
            own_args, own_kwargs = tree_map_only(Tensor, lambda each: each.detach().clone(), (args, kwargs))
            self.passes[index] = Passes(stage.submod, self.device, stage.is_first, own_args, own_kwargs, stage=stage)
            output = forward(*args, **kwargs)
            self.message_bytes[index] = size_of(output if isinstance(output, (tuple, list)) else [output])
            return output

        def keep_loss(compute: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
            last = self.passes[self.schedule._num_stages - 1]
            last.loss = last.loss or (lambda output: compute(output, *args, **kwargs))
            return compute(output, *args, **kwargs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(overridden(self.schedule, "_compute_loss", keep_loss))
            for stage in self.stages:
                stack.enter_context(overridden(stage, "forward_maybe_with_nosync", functools.partial(keep, stage)))
            yield

    @contextlib.contextmanager
    def accumulating(self, stage: Any) -> Iterator[None]:
        """Brackets passes outside a step as a step would, so that FSDP ends up with its weights sharded again."""
        if isinstance(stage.submod, FSDPModule) and hasattr(stage.submod, "set_manual_backward_finalization"):
            stage.submod.set_manual_backward_finalization(True)
        yield
        stage.perform_reduce_grad(1)
        for module in stage.submod.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def why_not_split(self) -> str | None:
        """Why some stage of the job must keep its backward whole."""
        reasons = []
        for stage in self.stages:
            if isinstance(stage.submod, DistributedDataParallel):
                reasons.append(f"stage {stage.stage_index} uses DDP, which does not reduce the gradients of a W")
                continue
            with self.accumulating(stage):
                if reason := self.passes[stage.stage_index].why_not_split():
                    reasons.append(f"stage {stage.stage_index} fails with {reason}")
        return next((reason for each in gather(reasons) for reason in each), None)

    def costs(self, repeats: int, split: bool) -> dict[int, dict[str, Any]]:
        costs = {}
        for stage in self.stages:
            with self.accumulating(stage):
                costs[stage.stage_index] = self.passes.pop(stage.stage_index).measure(repeats, split)
        return costs

    def links(self, message_bytes: list[int]) -> dict[int, Link]:
        """Times a real message at each boundary that crosses ranks, one boundary at a time."""
        stage = self.stages[0]
        links: dict[int, Link] = {}
        for boundary, size in enumerate(message_bytes[:-1]):
            sender, receiver = (stage.stage_index_to_group_rank[boundary + each] for each in (0, 1))
            if sender != receiver and stage.group_rank in (sender, receiver):
                link = self.link(size, sender, receiver)
                links |= {boundary: link} if stage.group_rank == sender else {}
            gather(None)
        return links

    def link(self, size: int, sender: int, receiver: int) -> Link:
        stage, watch = self.stages[0], Stopwatch(self.device)
        message = torch.zeros(max(size, 1), dtype=torch.uint8, device=self.device)

        def transfer(source: int, destination: int) -> None:
            call, peer = (dist.isend, destination) if stage.group_rank == source else (dist.irecv, source)
            for work in dist.batch_isend_irecv([dist.P2POp(call, message, group=stage.group, group_peer=peer)]):
                work.wait()

        for lap in ["connect", *["round trip"] * ROUND_TRIPS]:
            with watch.lap(lap):
                transfer(sender, receiver)
                transfer(receiver, sender)
        time_ns = watch.times()["round trip"]["mean_ns"] // 2
        delay_ns = 4 * time_ns + 20_000_000
        time.sleep(delay_ns / 1e9 if stage.group_rank == receiver else 0)
        with watch.lap("early send"):
            transfer(sender, receiver)
        return Link(time_ns, watch.times()["early send"]["mean_ns"] < delay_ns / 2)

    def step_time(self, schedule: Any, steps: int) -> int:
        return round(statistics.median(self.step(schedule) for _ in range(steps)))


def gradients_agree(expected: list[Tensor | None], found: list[Tensor | None]) -> bool:
    """A gradient that should cancel to zero is held against the largest, since it is all rounding."""
    floor = 1e-4 * max((float(each.float().norm()) for each in expected if each is not None), default=0)
    return all(
        one is other
        if one is None or other is None
        else (one.float() - other.float()).norm() <= GRADIENT_TOLERANCE * max(float(one.float().norm()), floor)
        for one, other in zip(expected, found, strict=True)
    )
