"""Replacing PyTorch's attributes. A rank's process ends with its script, so nothing is ever put back."""

import functools
from collections.abc import Callable
from typing import Any


def replace(owners: Any, **attributes: Any) -> None:
    for owner in owners if isinstance(owners, list) else [owners]:
        for name, value in attributes.items():
            setattr(owner, name, value)


def wrap(owners: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function by one that calls `wrapper` with the original, and then the arguments."""
    original = getattr(owners[0] if isinstance(owners, list) else owners, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    replace(owners, **{name: wrapped})
