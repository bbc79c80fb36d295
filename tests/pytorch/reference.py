"""Trains the network of `replay --compute train` in PyTorch, and checks the file of its results.

A test in gpu-backend holds debubble's own reference against the same file. With --write, the file is made again.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch

FILE = Path(__file__).parents[2] / "gpu-backend/src/replay/train/tests/pytorch.json"
WIDTH, ROWS = 16, 4
STAGES, MICROBATCHES, STEPS = 3, 5, 4
# The file holds one parameter in so many.
STRIDE = 27

OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], torch.optim.Optimizer]] = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.05),
    "momentum": lambda parameters: torch.optim.SGD(parameters, lr=0.02, momentum=0.9),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01, eps=1e-3),
}


def noise(sequence: int, rows: int) -> torch.Tensor:
    """The start of the sequence in `network.rs`."""
    values = []
    for index in range(rows * WIDTH):
        bits = sequence << 48 | index
        for _ in range(3):
            bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15 % 2**64
        values.append((bits >> 40) / 2**23 - 1)
    return torch.tensor(values, dtype=torch.float64).view(rows, WIDTH)


def train(name: str) -> list[float]:
    stages = (noise(1, STAGES * (WIDTH + 1)) / 2).view(STAGES, WIDTH + 1, WIDTH).requires_grad_()
    inputs, targets = noise(2, MICROBATCHES * ROWS) * 2, noise(3, MICROBATCHES * ROWS)
    optimizer = OPTIMIZERS[name]([stages])
    for _ in range(STEPS):
        x = inputs
        for stage in stages:
            x = x + torch.nn.functional.silu(x @ stage[:WIDTH] + stage[WIDTH]) / STAGES
        optimizer.zero_grad()
        (STAGES / 2 * (x - targets).square().sum(dim=1).mean()).backward()
        optimizer.step()
    return stages.flatten()[::STRIDE].tolist()


def main() -> None:
    results = {name: train(name) for name in OPTIMIZERS}
    if "--write" in sys.argv:
        shape = {"stages": STAGES, "microbatches": MICROBATCHES, "steps": STEPS, "stride": STRIDE}
        FILE.write_text(json.dumps({**shape, "parameters": results}, indent=1) + "\n")
    for name, values in results.items():
        torch.testing.assert_close(json.loads(FILE.read_text())["parameters"][name], values, rtol=0, atol=1e-12)
    print(f"the training reference matches PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
