#!/usr/bin/env python3
"""Say where published layouts stand among the plans for their jobs, as a Markdown table.

usage: published_layouts.py BINARY RUNS.csv

RUNS.csv has the columns of `predict --calibrate`. A layout that was published at several sizes counts once, at its
smallest. Both times are predictions, so the table tests the ranking and not the accuracy.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

JOB = ["model", "framework", "gpu", "gpus", "global_batch", "tokens", "precision", "gradient_precision"]
LAYOUT = ["microbatch_size", "tensor_parallel", "pipeline_parallel", "chunks", "context_parallel", "expert_parallel"]
LAYOUT += ["expert_tensor_parallel", "sharding", "recompute", "tp_overlap", "ep_overlap", "compile"]
SIZES = {"TP": "tensor_parallel", "CP": "context_parallel", "PP": "pipeline_parallel", "VPP": "chunks"}
SIZES |= {"EP": "expert_parallel", "MBS": "microbatch_size"}
TOP = 10


def run(binary: Path, folder: Path, command: list[str], row: dict[str, str], columns: list[str]) -> Any:
    options = [word for name in columns if row[name] for word in ("--" + name.replace("_", "-"), row[name])]
    line = [str(binary), *command, *options, "--json"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(f"{row['name']}: {done.stderr}")
    return json.loads(done.stdout)


def describe(job: dict[str, Any]) -> str:
    words = [f"{short} {job[name]}" for short, name in SIZES.items() if job[name] > 1]
    words += [job["recompute"] + " recompute"] * (job["recompute"] != "none")
    words += ["FSDP"] * (job["sharding"] == "full") + ["no sharding"] * (job["sharding"] == "none")
    words += ["TP overlap"] * job["tp_overlap"] + ["EP overlap"] * job["ep_overlap"]
    words += ["not compiled"] * (not job["compile"])
    return ", ".join(words) or "DP alone"


def main(binary: Path, runs: Path) -> None:
    rows = [row for row in csv.DictReader(runs.read_text().splitlines()) if int(row["gpus"]) > 1]
    smallest: dict[tuple[str, ...], dict[str, str]] = {}
    for row in sorted(rows, key=lambda row: (row["group"], row["model"], int(row["gpus"]))):
        smallest.setdefault(tuple(row[name] for name in JOB + LAYOUT if name not in ("gpus", "global_batch")), row)

    print("| Job | Published layout | Place | Best plan | Its lead |\n| --- | --- | --- | --- | --- |")
    searches: dict[tuple[str, ...], Any] = {}
    shown: set[tuple[str, ...]] = set()
    for row in smallest.values():
        published, key = run(binary, runs.parent, ["predict"], row, JOB + LAYOUT), tuple(row[name] for name in JOB)
        if key not in searches:
            searches[key] = run(binary, runs.parent, ["plan", "--top", str(TOP)], row, JOB)["plans"]
        plans, time = searches[key], published["step_time_ns"]
        place = 1 + sum(plan["step_time_ns"] < time for plan in plans)
        job = f"{Path(row['model']).stem}, {row['framework']}, {row['precision']}, {row['gpus']} GPUs"
        cells = [f"{job}, {row['global_batch']} × {row['tokens']}", describe(published["job"])]
        is_repeat = tuple(cells) in shown
        shown.add(tuple(cells))
        cells[0] += ", other gradient precision" * is_repeat
        cells += [str(place) if place <= TOP else f"over {TOP}", describe(plans[0]["job"])]
        print("|", " | ".join(cells), f"| {time / plans[0]['step_time_ns'] - 1:.0%} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
