"""Notes where the script first uses the tensors of a call. `--fix` moves a call no further than that."""

import weakref
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .storage import storage_of, unwrapped

# Only the latest calls are followed. An older one counts as used.
FOLLOWED = 32


class Region:
    """The bytes that a tensor covers. It keeps nothing alive."""

    def __init__(self, tensor: Tensor, is_written: bool) -> None:
        tensor = unwrapped(tensor)
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.start = int(tensor.storage_offset()) * tensor.element_size()
        self.stop = self.start + (last + 1) * tensor.element_size()
        self.storage, self.is_written = weakref.ref(tensor.untyped_storage()), is_written
        self.base = weakref.ref(tensor if tensor._base is None else tensor._base)
        self.version = self.present_version()

    def present_version(self) -> int | None:
        base = self.base()
        return None if base is None or base.is_inference() else base._version

    def has_changed(self) -> bool:
        return self.present_version() not in (None, self.version)

    def clashes(self, other: "Region") -> bool:
        overlaps = self.storage() is other.storage() and max(self.start, other.start) < min(self.stop, other.stop)
        return overlaps and (self.is_written or other.is_written)


class Uses:
    def __init__(self, note: Callable[[int], None]) -> None:
        """`note` is given the number of a call, at its first use."""
        self.note = note
        self.unused: dict[int, list[Region]] = {}
        # Those of the call that is being made.
        self.coming: list[Region] = []

    def expect(self, tensors: list[Tensor], is_written: bool) -> None:
        with torch._C.DisableTorchFunction():
            self.touch(tensors, is_written)
            for tensor in tensors:
                if (storage := storage_of(tensor)) is not None:
                    storage.is_communicated = True  # type: ignore[attr-defined]
                    self.coming.append(Region(tensor, is_written))

    def add_call(self, number: int, can_move: bool) -> None:
        with torch._C.DisableTorchFunction():  # A backward writes gradients without passing through Python.
            self.end(Region.has_changed)
        if can_move:
            self.unused[number] = self.coming
        self.coming = []
        if len(self.unused) > FOLLOWED:
            self.end_calls([min(self.unused)])

    def touch(self, tensors: list[Tensor], is_write: bool) -> None:
        with torch._C.DisableTorchFunction():
            for tensor in tensors:
                if getattr(storage_of(tensor), "is_communicated", False):
                    self.end(Region(tensor, is_write).clashes)

    def end(self, is_used: Callable[[Region], bool]) -> None:
        self.end_calls([number for number, regions in list(self.unused.items()) if any(map(is_used, regions))])

    def end_all(self) -> None:
        """For an event or a sync that the script may rely on to cover any earlier call."""
        self.end_calls(list(self.unused))

    def end_calls(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if self.unused.pop(number, None) is not None:
                self.note(number)
