"""debubble for `torch.distributed.pipelining`. Importing this needs PyTorch 2.11 or later.

>>> schedule = debubble.torch.optimize(schedule, *inputs, target=target)  # doctest: +SKIP
"""

from .._commands import check, simulate
from ._optimize import Optimization, optimize
from ._profile import profile

__all__ = ["Optimization", "check", "optimize", "profile", "simulate"]
