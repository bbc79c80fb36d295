"""Run the lines that `plan` prints for torchtitan 0.4 on its own config classes and checks. It needs no GPU.

usage: torchtitan_plans.py BINARY

torchtitan 0.4 must be installed for this Python. Exits with 1 if it refuses a plan.
"""

import json
import subprocess
import sys
from collections import Counter

from torchtitan_recipes.models.llama3 import llama3_8b

JOBS = {"llama3-8b": 16, "llama3-70b": 64, "qwen3-32b": 32, "qwen3-30b-a3b": 32, "deepseek-v2-lite": 16, "gpt-oss-20b": 16}


def try_lines(lines: list[str]) -> str:
    if all(line.startswith("#") for line in lines):
        return "said not to run"
    names = {"config": llama3_8b()}
    try:
        exec("\n".join(lines), names)  # noqa: S102
        names["config"].parallelism.__post_init__()
        names["config"].__post_init__()
    except Exception as error:  # noqa: BLE001
        print("\n".join(lines), repr(error), sep="\n")
        return "refused"
    return "accepted"


def main(binary: str) -> int:
    counts: Counter[str] = Counter()
    for model, gpus in JOBS.items():
        options = f"--framework torchtitan --model {model} --gpus {gpus} --global-batch {2 * gpus} --tokens 4096 --top 25"
        printed = subprocess.run([binary, "plan", *options.split(), "--json"], capture_output=True, check=True).stdout
        counts.update(try_lines(plan["assignments"]) for plan in json.loads(printed)["plans"])
    print(dict(counts))
    return 1 if counts["refused"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
