"""Actions, for writing a schedule as a list for each worker. They are the cells of PyTorch's CSV, such as `2F5`.

>>> from debubble.actions import backward, forward
>>> [forward(0, 3), backward(0, 2)]
['0F3', '0B2']
"""


def forward(stage: int, microbatch: int) -> str:
    """F."""
    return f"{stage}F{microbatch}"


def backward(stage: int, microbatch: int) -> str:
    """B, the whole backward."""
    return f"{stage}B{microbatch}"


def backward_input(stage: int, microbatch: int) -> str:
    """I, the gradient of the stage's input."""
    return f"{stage}I{microbatch}"


def backward_weight(stage: int, microbatch: int) -> str:
    """W, the gradient of the stage's weights."""
    return f"{stage}W{microbatch}"


def overlapped(forward: str, backward: str) -> str:
    """A forward and a backward that run as one pair, as in DualPipe."""
    return f"({forward};{backward})OVERLAP_F_B"
