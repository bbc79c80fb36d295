#!/usr/bin/env python3
"""Time a layer with `debubble profile` and in eager PyTorch, in turn on the same GPU.

    python benches/profile_against_pytorch.py target/release/debubble

PyTorch's layer is the plain one: bf16, fused attention and norms, no rotary embedding, and weight
gradients that are written rather than accumulated. Both sides warm up and run for the same time.
Prints a Markdown table, and exits with status 1 if a time differs by more than 15%.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

TOLERANCE = 0.15


class Layer(nn.Module):
    """A pre-norm layer with the sizes of a table's `model`."""

    def __init__(self, model: dict[str, Any]) -> None:
        super().__init__()
        hidden, ffn = model["hidden"], model["ffn"]
        self.head_dim: int = model["head_dim"]
        self.widths = [model[name] * self.head_dim for name in ("heads", "kv_heads", "kv_heads")]
        is_gpt = model["architecture"] == "gpt"
        norm = nn.LayerNorm if is_gpt else nn.RMSNorm
        self.first_norm, self.second_norm = norm(hidden, eps=1e-5), norm(hidden, eps=1e-5)
        self.qkv = nn.Linear(hidden, sum(self.widths), bias=is_gpt)
        self.out = nn.Linear(self.widths[0], hidden, bias=is_gpt)
        self.gate = None if is_gpt else nn.Linear(hidden, ffn, bias=False)
        self.up = nn.Linear(hidden, ffn, bias=is_gpt)
        self.down = nn.Linear(ffn, hidden, bias=is_gpt)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.first_norm(x)).split(self.widths, dim=-1)
        q, k, v = (part.unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        if self.gate is None:
            inner = functional.gelu(self.up(normed), approximate="tanh")
        else:
            inner = functional.silu(self.gate(normed)) * self.up(normed)
        output: Tensor = x + self.down(inner)
        return output


def time_pytorch(model: dict[str, Any], tokens: int, seconds: float) -> tuple[float, float]:
    """The mean device times of the forward and the backward, in milliseconds."""
    with torch.device("cuda"):
        layer = Layer(model).bfloat16()
        x = torch.randn(1, tokens, model["hidden"], dtype=torch.bfloat16, requires_grad=True)
        d_output = torch.randn_like(x)

    def run_for(duration: float) -> list[list[Any]]:
        rounds: list[list[Any]] = []
        start = time.perf_counter()
        while len(rounds) < 5 or time.perf_counter() - start < duration:
            events = [torch.Event("cuda", enable_timing=True) for _ in range(3)]
            events[0].record()
            output = layer(x)
            events[1].record()
            torch.autograd.grad(output, [x, *layer.parameters()], d_output)
            events[2].record()
            # Staying one round ahead keeps the device busy and the queue short.
            if rounds:
                rounds[-1][2].synchronize()
            rounds.append(events)
        return rounds

    run_for(0)  # Compiles attention, which is no warm-up for the GPU.
    run_for(seconds)
    rounds = run_for(seconds)
    torch.cuda.synchronize()
    forward, backward = (statistics.mean(events[i].elapsed_time(events[i + 1]) for events in rounds) for i in (0, 1))
    return forward, backward


def run_profile(binary: str, model: str, tokens: str, seconds: float) -> Any:
    """The table that `debubble profile` measures for one sequence through a layer."""
    grid = ["--model", model, "--parts", "layer", "--microbatch-size", "1", "--tokens", tokens]
    effort = ["--warm-up", f"{seconds}s", "--time", f"{seconds}s"]
    with tempfile.TemporaryDirectory() as folder:
        command = [binary, "profile", *grid, *effort, "--json", "-o", str(Path(folder, "table.json"))]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", help="the debubble binary")
    parser.add_argument("--models", default="llama3-8b,llama3-70b,gpt3-13b")
    parser.add_argument("--tokens", default="2048,4096,8192")
    parser.add_argument("--seconds", type=float, default=0.5, help="of warm-up, and again of timing, for each point")
    args = parser.parse_args()

    lines = ["| Model | Tokens | F (ms) | PyTorch | Difference | B (ms) | PyTorch | Difference |", "| --- " * 8 + "|"]
    worst = 0.0
    for model in args.models.split(","):
        table = run_profile(args.binary, model, args.tokens, args.seconds)
        for point in table["points"]:
            tokens = point["key"]["tokens"]
            cells = [model, str(tokens)]
            for name, theirs in zip(("forward", "backward"), time_pytorch(table["model"], tokens, args.seconds)):
                ours = point["costs"][name]["mean_ns"] / 1e6
                worst = max(worst, abs(ours / theirs - 1))
                cells += [f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs - 1:+.1%}"]
            lines.append(f"| {' | '.join(cells)} |")
            torch.cuda.empty_cache()
    print(*lines, sep="\n")
    print(f"\n{table['source']['gpu']}; {table['source']['details']['libraries']}; PyTorch {torch.__version__}")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
