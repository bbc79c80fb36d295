"""Where a tensor's data really is."""

import torch
from torch import Tensor

# A call that has this very object as its device has been translated. A torch function mode repeats it through `Tensor`.
CPU = torch.device("cpu")

real_device = torch._C.TensorBase.device.__get__  # type: ignore[attr-defined]


def unwrapped(tensor: Tensor) -> Tensor:
    """A DTensor, for one, wraps the tensor that has the data."""
    while hasattr(tensor, "__tensor_flatten__"):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        tensor = unwrapped(tensor)
        has_storage = torch._C._has_storage(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return tensor.untyped_storage() if has_storage and real_device(tensor) == CPU else None
