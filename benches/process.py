"""Measuring whole processes, for speed.py and scaling.py. It needs Linux."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

TIME_LIMIT_SECONDS = 300

# How many short runs stand on either side of a long one.
SHORT_RUNS = 4


@dataclass(frozen=True)
class Run:
    seconds: float
    """User and system time, from start to exit. Unlike the clock, it leaves out what other processes take."""
    peak_bytes: int
    """Resident. The kernel counts it from before the `exec`, so it is never less than this script's own."""
    output: str


def run(command: Sequence[str], *, status: int = 0, read: bool = False, folder: str | None = None) -> Run:
    """Runs a command once, and ends the script unless it exits with `status`."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output if read else subprocess.DEVNULL, stderr=errors, cwd=folder)
        timer = threading.Timer(TIME_LIMIT_SECONDS, process.kill)
        timer.daemon = True
        timer.start()
        _, ending, usage = os.wait4(process.pid, 0)
        timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            sys.exit(f"`{shlex.join(command)}` ended with status {process.returncode}\n{errors.read()}")
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output.read())


def warm_run(command: Sequence[str], *, status: int = 0, read: bool = False, folder: str | None = None) -> Run:
    """The second of two runs. The first may pay for memory that a virtual machine had given to its host."""
    run(command, status=status, folder=folder)
    return run(command, status=status, read=read, folder=folder)


def runs_of(
    command: Sequence[str], count: int, *, status: int = 0, read: bool = False, folder: str | None = None
) -> list[Run]:
    """So many warm runs in a row."""
    first = warm_run(command, status=status, read=read, folder=folder)
    return [first, *(run(command, status=status, read=read, folder=folder) for _ in range(count - 1))]


@dataclass(frozen=True)
class Round:
    """One long run between several short ones, so that changes in the machine's speed weigh on both alike."""

    long: Run
    shorts: list[Run]

    def short_seconds(self) -> float:
        return statistics.mean(short.seconds for short in self.shorts)

    def ratio(self) -> float:
        return self.long.seconds / self.short_seconds()


def median_round(shorts: Callable[[], list[Run]], long: Callable[[], Run], count: int) -> Round:
    """Of so many rounds, the one with the median ratio."""
    rounds, before = [], shorts()
    for _ in range(count):
        between, after = long(), shorts()
        rounds.append(Round(between, before + after))
        before = after
    return sorted(rounds, key=Round.ratio)[count // 2]


def median(runs: Sequence[Run]) -> Run:
    """On a machine whose speed varies, the fastest run would depend on how long a command is."""
    return sorted(runs, key=lambda one: one.seconds)[len(runs) // 2]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*("---" for _ in cells))
