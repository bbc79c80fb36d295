"""Finds the script's own lines in a stack."""

import functools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType

import torch

# The call itself, and its callers.
DEPTH = 6

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_RANK = os.path.join(os.path.dirname(__file__), "rank.py")

# What lies between a script's `dist.send` or the like and its kernel.
_WRAPPERS = ("distributed_c10d.py", "c10d_logger.py", "overrides.py", "_device.py", "contextlib.py")

# Files in these are named from there: the script's folder and the working one.
folders: list[str] = []


def is_ours(file: str) -> bool:
    return file.startswith((_OURS, "<frozen runpy"))


@functools.cache
def short_name(file: str) -> str | None:
    """How a finding names a file, or `None` for one of PyTorch, Python or debubble."""
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    if is_standard or is_ours(file) or file.startswith((_TORCH, "<frozen")):
        return None
    name = file.rpartition(f"-packages{os.sep}")[2]
    return min((name.removeprefix(folder + os.sep) for folder in folders), key=len, default=name)


def script_lines(frames: Iterable[tuple[FrameType, int]] | None = None) -> list[tuple[str, str]]:
    """The place and the code of the script's frames, from the innermost outwards. Defaults to the present stack."""
    found = []
    for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
        file = frame.f_code.co_filename
        if (file, frame.f_code.co_name) == (_RANK, "run"):
            break
        if name := short_name(file):
            found.append((f"{name}:{line}", linecache.getline(file, line or 0).strip()))
            if len(found) == DEPTH:
                break
    return found


def is_direct_call() -> bool:
    """Whether the script itself makes the present call on its own tensors, as opposed to DDP or an object collective."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if short_name(file):
            return torch._C._current_graph_task_id() == -1
        if not is_ours(file) and (os.path.basename(file) not in _WRAPPERS or "object" in frame.f_code.co_name):
            break
    return False


def format_frames(frames: Iterable[traceback.FrameSummary]) -> str:
    return "".join(traceback.format_list([frame for frame in frames if not is_ours(frame.filename)]))
