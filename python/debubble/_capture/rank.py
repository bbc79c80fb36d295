"""Runs the script as one rank, as `torchrun` would, and records how it ends."""

import atexit
import faulthandler
import importlib
import os
import random
import runpy
import signal
import sys
import threading
import traceback
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch
from torch.distributed.checkpoint._async_thread_executor import _ThreadBasedAsyncCheckpointExecutor
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import cuda, source
from .groups import Groups
from .mailbox import Waiter
from .patching import replace, wrap
from .program import fault_path
from .recorder import Recorder
from .settings import Settings

# An optimizer imports these, which takes a second. Done before the fork it is done once, and they see PyTorch unchanged.
for module in ("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor", "torch.nn.attention"):
    importlib.import_module(module)

# PyTorch's messages may go on with a C++ stack, or with every backend that it has.
MESSAGE_LINES = 20


def run(rank: int, settings: Settings, folder: Path, connection: Connection) -> NoReturn:
    recorder = Recorder(rank, settings, folder, connection)
    groups = Groups(recorder)
    try:
        prepare_process(recorder)
        cuda.install(recorder)
        groups.install()
        limit_steps(recorder)
        if settings.is_module:
            runpy.run_module(settings.script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(settings.script, run_name="__main__")
        places = groups.destroyed_at
    except SystemExit as request:
        if request.code not in (None, 0):
            crash(recorder, request)
        places = places_of(recorder, request)
    except BaseException as error:  # noqa: BLE001
        crash(recorder, error)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    recorder.end("finished", "ran to its end", places)


def prepare_process(recorder: Recorder) -> None:
    rank, settings = recorder.rank, recorder.settings
    os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank)))
    os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(settings.nproc)))
    os.environ.update(GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", TORCHELASTIC_RUN_ID="capture")
    sys.argv = [settings.script, *settings.args]
    sys.path.insert(0, os.getcwd() if settings.is_module else os.path.dirname(os.path.abspath(settings.script)))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    source.folders += [os.getcwd(), sys.path[0], os.path.dirname(settings.script) or "."]
    atexit._clear()
    faulthandler.enable(os.open(fault_path(recorder.folder, rank), os.O_WRONLY | os.O_CREAT), all_threads=False)
    os.register_at_fork(after_in_child=recorder.connection.close)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_DFL)
    signal.signal(signal.SIGURG, lambda _, frame: time_out(recorder, frame))

    # Ranks that a script does not seed differ on a cluster, and forked ones would not.
    torch.default_generator.manual_seed(1000 + rank)
    random.seed(1000 + rank)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(1000 + rank)

    def spawn(fn: Any, args: Any = (), nprocs: int = 1, *_: Any, **__: Any) -> None:
        if nprocs != settings.nproc:
            raise ValueError(f"the script spawns {nprocs} ranks, and is captured with {settings.nproc}")
        fn(rank, *args)

    def save_at_once(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Its thread would mix its calls among the script's, in another order on each rank."""
        recorder.warn("threads", "`async_save` ends before the script goes on; calls that overlap it are not checked")
        (future := original(*args, **kwargs)).exception()
        return future

    replace(torch.multiprocessing, spawn=spawn)
    wrap(_ThreadBasedAsyncCheckpointExecutor, "execute_save", save_at_once)


def limit_steps(recorder: Recorder) -> None:
    steps: Counter[int] = Counter()

    def count(optimizer: object, *_: object) -> None:
        steps[id(optimizer)] += 1
        if steps[id(optimizer)] == recorder.settings.max_steps:
            recorder.end("step_limit", f"reached the limit of {steps[id(optimizer)]} steps", recorder.places())

    register_optimizer_step_post_hook(count)


def places_of(recorder: Recorder, error: BaseException) -> list[str]:
    return recorder.places(source.script_lines(reversed(list(traceback.walk_tb(error.__traceback__)))))


def crash(recorder: Recorder, error: BaseException) -> NoReturn:
    # A rank that went on without its data may have crashed for lack of it. If so, this finds the hang.
    recorder.deliver(list(recorder.current.pending), Waiter.HOST)
    summary = "\n".join("".join(traceback.format_exception_only(error)).strip().splitlines()[:MESSAGE_LINES])
    frames = source.format_frames(traceback.extract_tb(error.__traceback__))
    trace = f"Traceback (most recent call last):\n{frames}{summary}"
    headline = f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
    recorder.end("crashed", f"crashed with {headline}", places_of(recorder, error), trace)


def time_out(recorder: Recorder, frame: FrameType | None) -> NoReturn:
    trace = "Stack (most recent call last):\n" + source.format_frames(traceback.extract_stack(frame))
    recorder.end("time_limit", "ran into the time limit", recorder.places(), trace.rstrip())
