"""A live schedule as the CSV of what it really runs. Nothing here communicates."""

from collections.abc import Iterator
from typing import Any

from torch.distributed.pipelining import Schedule1F1B, ScheduleGPipe, schedules

Rows = list[list[str]]
BACKWARD_KINDS = {"B", "I", "W", "SEND_B", "RECV_B", "WAIT_SEND_B", "REDUCE_GRAD", "WAIT_REDUCE_GRAD"}


def stages_of(schedule: Any) -> list[Any]:
    """This rank's stages."""
    return list(schedule._stages) if isinstance(schedule, schedules.PipelineScheduleMulti) else [schedule._stage]


def describe(schedule: Any) -> tuple[Rows, dict[str, str]]:
    """Each rank's cells, and the options under which they run as in PyTorch."""
    stages, microbatches = schedule._num_stages, schedule._n_microbatches
    loop = type(schedule)._step_microbatches
    options = {"communicators": "edge"} if getattr(stages_of(schedule)[0], "p2p_per_edge", False) else {}
    if isinstance(schedule, schedules._PipelineScheduleRuntime):
        if not (order := getattr(schedule, "pipeline_order_with_comms", None)):
            raise ValueError("the schedule has no actions yet; load them first")
        return [list(cells(order[rank], schedule._has_backward)) for rank in sorted(order)], options
    if loop is Schedule1F1B._step_microbatches:
        # Its own `pipeline_order` misnumbers the last rank's forwards, and is not what runs.
        return [list(one_f_one_b(stage, stages, microbatches)) for stage in range(stages)], {"transfers": "batched"}
    if loop in (ScheduleGPipe._step_microbatches, schedules._ScheduleForwardOnly._step_microbatches):
        return [list(gpipe(stage, stages, microbatches, schedule._has_backward)) for stage in range(stages)], options
    if loop is schedules.PipelineScheduleMulti._step_microbatches and schedule.pipeline_order:
        return lockstep(schedule), options
    raise ValueError(f"{type(schedule).__name__} runs a loop of its own, which only `debubble.capture` can follow")


def cells(actions: list[Any], has_backward: bool) -> Iterator[str]:
    """Without a loss PyTorch passes over the backward's actions."""
    for action in filter(None, actions):
        if has_backward:
            yield str(action)
        else:
            parts = action.sub_actions or [action]
            yield from (str(part) for part in parts if part.computation_type.value not in BACKWARD_KINDS)


def one_f_one_b(stage: int, stages: int, microbatches: int) -> Iterator[str]:
    warm_up = min(microbatches, stages - stage)
    yield from (f"{stage}F{microbatch}" for microbatch in range(warm_up))
    for microbatch in range(microbatches):
        yield f"{stage}B{microbatch}"
        if microbatch + warm_up < microbatches:
            yield f"{stage}F{microbatch + warm_up}"


def gpipe(stage: int, stages: int, microbatches: int, has_backward: bool) -> Iterator[str]:
    """Each pass receives, computes and sends, and awaits its sends at its end."""
    is_first, is_last = stage == 0, stage == stages - 1
    passes = [("F", not is_first, not is_last), ("B", not is_last, not is_first)]
    for kind, receives, sends in passes[: 1 + has_backward]:
        steps = [f"RECV_{kind}"] * receives + [kind] + [f"SEND_{kind}"] * sends
        yield from (f"{stage}{step}{microbatch}" for microbatch in range(microbatches) for step in steps)
        yield from (f"{stage}WAIT_SEND_{kind}{microbatch}" for microbatch in range(microbatches) if sends)
    if has_backward:
        yield f"{stage}REDUCE_GRAD"


def lockstep(schedule: Any) -> Rows:
    """The base class runs one column of its order at a time, and then all of that column's transfers."""
    order, rank_of = schedule.pipeline_order, schedule.stage_index_to_group_rank
    rows: Rows = [[] for _ in order]
    for column in range(max(map(len, order.values()))):
        actions = [(rank, row[column]) for rank, row in order.items() if column < len(row) and row[column]]
        for rank, action in actions:
            rows[rank].append(str(action))
        for rank, action in actions:
            kind = {"F": "F", "B": "B", "I": "B"}.get(action.computation_type.value)
            stage, microbatch = action.stage_index, action.microbatch_index
            user = stage + (1 if kind == "F" else -1)
            if kind and rank_of.get(user, rank) != rank:
                rows[rank] += [f"{stage}SEND_{kind}{microbatch}", f"{stage}WAIT_SEND_{kind}{microbatch}"]
                rows[rank_of[user]].append(f"{user}RECV_{kind}{microbatch}")
    for stage, rank in rank_of.items():
        rows[rank].append(f"{stage}REDUCE_GRAD")
    return rows
