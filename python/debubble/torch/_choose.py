"""From a job's measurements to the schedule that should replace its own. One rank does this for all."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.distributed.pipelining import schedules

from .._commands import check, export, search, simulate
from .._live import Rows
from .._native import UnsafeError
from .._results import Table


@dataclass(frozen=True)
class Measurements:
    table: Table
    # `weights`, `gradients` and `optimizer_state`, in bytes for each stage.
    resident: dict[str, list[int]]
    can_split: bool
    # How the job's transfers run, as options of `simulate`.
    transport: dict[str, Any]


@dataclass(frozen=True)
class Choice:
    rows: Rows
    original_time_ns: int
    time_ns: int
    peak_memory_bytes: int


def choose(
    rows: Rows,
    options: dict[str, Any],
    rank_of: dict[int, int],
    microbatches: int,
    measured: Measurements,
    limits: dict[str, Any],
) -> Choice | str:
    """The best schedule with the same stages on the same ranks, proved safe, or why there is none."""
    costs: dict[str, Any] = {"costs": measured.table, **measured.resident}
    # Megatron-style batches always share one communicator.
    transport = {
        name: value for name, value in measured.transport.items() if name == "buffer" or "transfers" not in options
    }
    original = simulate(rows, **costs, **(options | transport))
    if original.verdict != "safe":
        # It runs, so buffering or a communicator for each pair gets it through.
        transport = {"communicators": "edge"}
        original = simulate(rows, **costs, **(options | transport))
    if original.verdict != "safe":
        return f"the schedule itself is unsafe: {original.findings[0].message}"
    if limits["memory_limit"] is None:
        # PyTorch's runtime holds all receive buffers whatever the schedule, so both sides are counted as it would run them.
        as_runtime = simulate(rows, **costs, transfers="tuned")
        limits = limits | {"memory_limit": max(worker.peak_memory_bytes for worker in as_runtime.workers)}

    candidates = [rows, *searched(rank_of, microbatches, costs | limits, measured.can_split)]
    form = "pytorch-2.16-comms" if hasattr(schedules, "WAIT_SEND_F") else "pytorch-2.11-comms"
    choices = []
    for candidate in candidates:
        placed = parse(str(export(candidate, to=form, transfers="tuned", **costs)))
        # It must be safe on one communicator with no buffering, whatever was measured.
        if check(placed, **costs, memory_limit=limits["memory_limit"]).verdict == "safe":
            result = simulate(placed, **costs, **measured.transport)
            peak = max(worker.peak_memory_bytes for worker in result.workers)
            choices.append(Choice(placed, original.step_time_ns, result.step_time_ns, peak))
    return min(choices, key=lambda choice: choice.time_ns, default="no schedule fits the memory limit")


def searched(rank_of: dict[int, int], microbatches: int, options: dict[str, Any], can_split: bool) -> list[Rows]:
    """The search's winner, unless nothing fits or the stages stand neither in a loop nor in a V."""
    ranks, placement = len(set(rank_of.values())), [rank_of[stage] for stage in sorted(rank_of)]
    orders = {"v": [*range(ranks), *reversed(range(ranks))], "looped": [*range(ranks)] * (len(placement) // ranks)}
    order = next((name for name in reversed(orders) if orders[name] == placement), None)
    if order is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "best.csv")
        shape: dict[str, Any] = {"workers": ranks, "chunks": len(placement) // ranks, "microbatches": microbatches}
        try:
            search(**shape, stage_order=order, whole_backward=not can_split, transfers="tuned", output=path, **options)
        except UnsafeError:
            return []
        return [parse(export(path, to="pytorch").text)]


def parse(csv: str) -> Rows:
    return [line.split(",") for line in csv.split()]
