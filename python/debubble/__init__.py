"""Predict, plan, check and diagnose distributed training jobs and their pipeline schedules.

Each command is a function, and each of its options a keyword:

>>> import debubble
>>> debubble.simulate("1f1b", workers=4, forward="2ms").step_time_ns
66000000

`debubble.actions` builds schedules, and `debubble.torch` has what needs PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import actions
from ._commands import (
    capture,
    check,
    compare,
    diagnose,
    export,
    import_,
    plan,
    plot,
    predict,
    profile,
    replay,
    search,
    simulate,
    validate,
)
from ._native import InputError, NoGpuError, UnsafeError, __version__
from ._results import Record, Result, Table

if TYPE_CHECKING:
    from . import torch as torch

__all__ = [
    "InputError",
    "NoGpuError",
    "Record",
    "Result",
    "Table",
    "UnsafeError",
    "__version__",
    "actions",
    "capture",
    "check",
    "compare",
    "diagnose",
    "export",
    "import_",
    "plan",
    "plot",
    "predict",
    "profile",
    "replay",
    "search",
    "simulate",
    "validate",
]


def __getattr__(name: str) -> Any:
    """Imports PyTorch only when `debubble.torch` is first used."""
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module 'debubble' has no attribute {name!r}")
