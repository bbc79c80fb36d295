#!/usr/bin/env python3
"""Replays cases through NCCL, and holds each against what it is known to do there.

    benches/nccl_cases.py BINARY FOLDER

FOLDER holds a `cases.json`: a list of `{"name", "args", "seen_on_nccl"}`, where `args` is a `check` command line
with paths relative to the folder. Cases without `seen_on_nccl`, and those of dumps, are left out.
"""

import argparse
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def replay(binary: Path, folder: Path, case: dict[str, Any], deadline: float) -> tuple[str, str]:
    """Returns what was observed, or else why nothing was, and any error."""
    if time.monotonic() >= deadline:
        return "not run", ""
    options = [word for word in case["args"][1:] if word != "--json"]
    command = [str(binary), "replay", *options, "--via", "nccl", "--untimed", "--allow-unsafe", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            output, errors = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate()
    result = json.loads(output) if output else {}
    if "observed" not in result:
        return f"status {process.returncode}", errors
    return ("failure", result["failure"]) if result["failure"] else (result["observed"], "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-j", "--jobs", type=int, default=4, help="replays at a time")
    parser.add_argument("-k", "--only", nargs="+", default=[""], help="cases whose names hold one of these")
    parser.add_argument("--time-limit", type=float, default=600, help="seconds for all")
    args = parser.parse_args()

    listed = json.loads((args.folder / "cases.json").read_text())
    cases = [
        case
        for case in (listed["cases"] if isinstance(listed, dict) else listed)
        if "seen_on_nccl" in case
        and (args.folder / case["args"][1]).is_file()
        and any(part in case["name"] for part in args.only)
    ]
    began = time.monotonic()

    def agrees(case: dict[str, Any]) -> bool:
        start = time.monotonic()
        observed, error = replay(args.binary.resolve(), args.folder, case, began + args.time_limit)
        is_same: bool = observed == case["seen_on_nccl"]
        remark = "" if is_same else f"  DIFFERS: known to be {case['seen_on_nccl']}. {error.strip()[-400:]}"
        sys.stdout.write(f"{case['name']} {observed} {time.monotonic() - start:.1f}s{remark}\n")
        sys.stdout.flush()
        return is_same

    with ThreadPoolExecutor(args.jobs) as pool:
        same = sum(pool.map(agrees, cases))
    print(f"{same} of {len(cases)} cases did the same, in {time.monotonic() - began:.0f} s")
    return 0 if cases and same == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
