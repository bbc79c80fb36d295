"""Replaces a running job's schedule by a faster one."""

import contextlib
import dataclasses
import sys
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import schedules

from .._commands import search
from .._live import Rows, describe, stages_of
from .._native import UnsafeError
from .._results import Table
from .._values import input_error
from ._choose import Choice, Measurements, choose
from ._job import Job, gather, gradients_agree
from ._profile import table
from ._state import clear_gradients, selected, size_of, untouched

# A schedule's settings and what it has set up so far, as they are named in any release.
SHARED_STATE = """_args_chunk_spec _kwargs_chunk_spec _output_merge_spec _backward_requires_autograd _p2p_initialized
    _post_metadata_inference_cleanups""".split()


@dataclass(frozen=True)
class Optimization:
    """What `optimize` found. It is the attribute `optimization` of the schedule that it returns, on every rank."""

    message: str
    """What was done, or why the original was kept."""
    is_replaced: bool = False
    predicted_gain: float | None = None
    """The original's step time over the new one's, as simulated from the stages' and links' times."""
    measured_gain: float | None = None
    """The same from trial steps."""
    table: Table | None = None
    """The stages' and links' times, for `costs=`."""
    rows: Rows | None = None
    """Each rank's actions in the new schedule, which any function takes as a schedule."""


def optimize(
    schedule: Any,
    *args: Any,
    memory_limit: str | int | None = None,
    time_limit: str | float | None = None,
    min_gain: float = 1.02,
    trial_steps: int = 2,
    **kwargs: Any,
) -> Any:
    """Gives a faster schedule to use in place of `schedule`, or else `schedule` itself.

    Call it on every rank of the job, between steps, with the arguments that this rank gives to `schedule.step`. It times
    the stages and links, searches, and proves the winner safe. It then runs trial steps of both schedules, and keeps the
    new one only if its gradients are the same and it is faster. Stages stay on their ranks. Weights, gradients, buffers
    and random state are left as they were. Rank 0 prints the outcome, and the result's `optimization` holds it.

    Args:
        schedule: Any schedule of `torch.distributed.pipelining` that has a loss.
        memory_limit: For each rank, such as "70GiB". It counts what is allocated now, the gradients and the activations.
            Defaults to what the original needs on its fullest rank.
        time_limit: For the search, such as "30s". Defaults to a fixed amount of work, which takes a few seconds.
        min_gain: How many times faster the new schedule must be, both as predicted and as measured.
        trial_steps: The timed steps of each schedule, after one that compares gradients.
    """
    if not isinstance(schedule, schedules._PipelineSchedule):
        raise input_error("schedule", f"a {type(schedule).__name__} is no schedule of torch.distributed.pipelining")
    if trial_steps < 1:
        raise input_error("trial_steps", "it must be at least 1")
    limits: dict[str, Any] = {"memory_limit": memory_limit, "time_limit": time_limit}
    with contextlib.suppress(UnsafeError):  # A limit that cannot be read fails here, on every rank.
        search(workers=1, microbatches=1, chunks=1, activation=1, **limits)

    stages = stages_of(schedule)
    device = torch.device(stages[0].device)
    with selected(device), untouched([stage.submod for stage in stages], device) as parameters:
        job = Job(schedule, args, {name: value for name, value in kwargs.items() if name != "losses"}, parameters)
        result, optimization = attempt(job, limits, min_gain, trial_steps)
    result.optimization = optimization
    if dist.get_rank() == 0:
        print(f"debubble: {optimization.message}", file=sys.stderr)
    return result


def attempt(job: Job, limits: dict[str, Any], min_gain: float, steps: int) -> tuple[Any, Optimization]:
    original, found = job.schedule, Optimization("")

    def keep(reason: str) -> tuple[Any, Optimization]:
        return original, dataclasses.replace(found, message=f"kept {type(original).__name__}: {reason}")

    if reason := next(filter(None, gather(why_not_supported(original))), None):
        return keep(reason)
    with job.watching_inputs():
        expected = job.gradients(original)
    why_whole = job.why_not_split()
    measured = measure(job, can_split=not why_whole)
    found = dataclasses.replace(found, table=measured.table)
    choice = choose_for_all(job, measured, limits)
    if isinstance(choice, str):
        return keep(choice)
    found = dataclasses.replace(found, predicted_gain=(predicted := choice.original_time_ns / choice.time_ns))
    if predicted < min_gain:
        return keep(f"the best schedule within the memory limit is predicted to be only {predicted:.2f} times as fast")

    new = load(original, choice.rows)
    if not all(gather(gradients_agree(expected, job.gradients(new)))):
        return keep("a trial step of the new schedule gave other gradients")
    before, after = job.step_time(original, steps), job.step_time(new, steps)
    found = dataclasses.replace(found, measured_gain=before / after)
    figures = (
        f"{before / 1e6:.1f} ms to {after / 1e6:.1f} ms, a gain of {before / after:.2f} (predicted {predicted:.2f})"
    )
    if before / after < min_gain:
        return keep(f"trial steps went only from {figures}")
    message = f"a step goes from {figures}" + (f"; backwards stay whole, because {why_whole}" if why_whole else "")
    return new, dataclasses.replace(found, message=message, is_replaced=True, rows=choice.rows)


def why_not_supported(schedule: Any) -> str | None:
    if not schedule._has_backward:
        return "it has no loss, and only training is optimized"
    if getattr(schedule, "_comp_type_to_function_map", None):
        return "it has custom functions, whose work cannot be timed apart from it"
    try:
        describe(schedule)
    except ValueError as error:
        return str(error)
    return None


def measure(job: Job, can_split: bool, repeats: int = 3) -> Measurements:
    """Where a stage has several copies, as under data parallelism, the slowest stands for all."""
    own_costs = job.costs(repeats, can_split)
    clear_gradients(job.parameters)
    own_resident = resident(job)
    copies = gather(
        [(index, costs, job.message_bytes[index], own_resident[index]) for index, costs in own_costs.items()]
    )
    by_speed = sorted(
        (copy for each in copies for copy in each),
        key=lambda copy: copy[1]["forward"]["mean_ns"] + copy[1]["backward"]["mean_ns"],
    )
    _, costs, sizes, memory = zip(*sorted({copy[0]: copy for copy in by_speed}.values(), key=lambda copy: copy[0]))
    entries = [{"costs": each} for each in costs]

    links = [link for each in gather(job.links(list(sizes))) for link in each.items()]
    for entry, size in zip(entries[:-1], sizes, strict=False):
        entry |= {"message_bytes": size, "transfer": {"mean_ns": 0}}
    for boundary, link in sorted(links, key=lambda each: each[1].time_ns):
        entries[boundary]["transfer"] = {"mean_ns": link.time_ns}
    transport: dict[str, Any] = {}
    if links and all(link.is_buffered for _, link in links):
        transport["buffer"] = max(sizes[:-1])
    if job.device.type == "cpu" or getattr(job.stages[0], "p2p_per_edge", False):  # Gloo has no queue that all share.
        transport["communicators"] = "edge"
    parts = {part: [each[part] for each in memory] for part in memory[0]}
    return Measurements(table("debubble.torch.optimize", job.device, entries), parts, can_split, transport)


def resident(job: Job) -> dict[int, dict[str, int]]:
    """What each stage holds throughout. All else that is allocated on the GPU counts as its first stage's optimizer."""
    sizes = {}
    for stage in job.stages:
        parameters = list(stage.submod.parameters())
        trained = size_of(each for each in parameters if each.requires_grad)
        sizes[stage.stage_index] = {"weights": size_of(parameters), "gradients": trained, "optimizer_state": 0}
    if job.device.type == "cuda":
        # The simulation counts receive buffers itself.
        infos = [
            each for stage in job.stages for each in (*stage.args_recv_info.values(), *stage.grad_recv_info.values())
        ]
        buffers = size_of(getattr(info, "buffer", None) for each in infos for info in each)
        other = torch.cuda.memory_allocated(job.device) - size_of(job.parameters) - buffers
        sizes[job.stages[0].stage_index]["optimizer_state"] = max(other, 0)
    return sizes


def choose_for_all(job: Job, measured: Measurements, limits: dict[str, Any]) -> Choice | str:
    """Rank 0 searches. Its failure must reach the others, which would otherwise wait for ever."""
    choice: Choice | str | None = None
    if dist.get_rank() == 0:
        rank_of = job.stages[0].stage_index_to_group_rank
        try:
            choice = choose(*describe(job.schedule), rank_of, job.schedule._n_microbatches, measured, limits)
        except (ValueError, OSError) as error:
            choice = f"the search failed: {error}"
    return next(filter(None, gather(choice)))


def load(original: Any, rows: Rows) -> Any:
    """PyTorch's runtime with these actions, on stages that the original has already set up."""
    new = schedules._PipelineScheduleRuntime(
        stages_of(original), original._n_microbatches, loss_fn=original._loss_fn, scale_grads=original.scale_grads
    )
    vars(new).update({name: value for name, value in vars(original).items() if name in SHARED_STATE})
    new._stages_forward_initialized = new._stages_backward_initialized = True
    actions: Any = {rank: [schedules._Action.from_str(cell) for cell in row] for rank, row in enumerate(rows)}
    new._prepare_schedule_with_comms(actions, format="compute_comms")
    new.pipeline_order = {rank: [action for action in row if action.is_compute_op] for rank, row in actions.items()}
    return new
