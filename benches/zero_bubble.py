#!/usr/bin/env python3
"""Searches every setting of zero_bubble.csv, and prints the table of docs/search.md.

usage: benches/zero_bubble.py BINARY [TIME_LIMIT]

TIME_LIMIT, such as 2s, is for each setting. Without it each search does its fixed amount of work, and
the table repeats exactly. Exits 1 if the search is slower on any of them.
"""

import csv
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# The authors' scheduler is told from the end of a setting's name.
FAMILIES = {
    "zb1p": "ZB-1p",
    "zb2p": "ZB-2p",
    "zbv1p": "ZB-V",
    "zbv2p": "ZB-V, twice the memory",
    "vhalf": "V-Half",
    "vmin": "V-Min",
}
SPAN_FAMILY = "ZB-2p and ZB-V, by span"


@dataclass
class Outcome:
    name: str
    family: str
    theirs: int
    ours: int
    bound: int


def search(binary: str, time_limit: str | None, setting: dict[str, str]) -> Outcome:
    name, theirs = setting.pop("name"), int(setting.pop("zero_bubble_ns"))
    options = [f"--{option}={value}" for option, value in setting.items()]
    command = [binary, "search", *options, "--json"] + ([f"--time-limit={time_limit}"] if time_limit else [])
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if setting["objective"] == "span":
        return Outcome(name, SPAN_FAMILY, theirs, result["longest_span_ns"], result["lower_bound_ns"])
    family = FAMILIES[name.rsplit("_", 1)[1]]
    return Outcome(name, family, theirs, result["step_time_ns"], result["lower_bound_ns"])


def row(label: str, outcomes: list[Outcome]) -> str:
    cells = [
        label,
        len(outcomes),
        sum(each.ours < each.theirs for each in outcomes),
        sum(each.ours > each.theirs for each in outcomes),
        sum(each.theirs == each.bound for each in outcomes),
        f"{max(1 - each.ours / each.theirs for each in outcomes):.1%}",
        sum(each.ours == each.bound for each in outcomes),
        f"{statistics.mean(each.ours / each.bound - 1 for each in outcomes):.2%}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main(binary: str, time_limit: str | None = None) -> int:
    lines = Path(__file__).with_suffix(".csv").read_text().splitlines()
    settings = csv.DictReader(line for line in lines if not line.startswith("#"))
    outcomes = [search(binary, time_limit, setting) for setting in settings]

    print(
        "| Their schedule | Settings | Search is faster | Search is slower | Theirs is optimal | Most time saved "
        "| Search is proved optimal | Mean time over the bound |"
    )
    print("| --- " * 8 + "|")
    for family in [*FAMILIES.values(), SPAN_FAMILY]:
        print(row(family, [each for each in outcomes if each.family == family]))
    print(row("All", outcomes))

    slower = [each for each in outcomes if each.ours > each.theirs]
    for each in slower:
        print(f"slower on {each.name} ({each.family}): {each.ours} ns against {each.theirs} ns", file=sys.stderr)
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else __doc__)
