"""Sum up the output of `fit_constants RUNS.csv leave-out` for docs/accuracy.md. It needs matplotlib.

usage: accuracy.py LEAVE_OUT.csv

It prints the page's table, draws its chart, and writes the typical errors that `predict` shows.
"""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent
MARKERS = {"dense": "o", "few-experts": "s", "many-experts": "D", "titan-one-gpu": "^", "titan-cluster": "v", "titan-h200": "P"}
Run = dict[str, str]


def grouped(runs: list[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def error(run: Run) -> float:
    return float(run["predicted_s"]) / float(run["measured_s"]) - 1


def errors_by_layout(runs: list[Run]) -> list[tuple[float, float]]:
    """The mean size of each layout's errors, and their mean with its sign."""
    layouts = grouped(runs, lambda run: run["layout"]).values()
    return [(mean(abs(error(run)) for run in own), mean(map(error, own))) for own in layouts]


def print_table(runs: list[Run]) -> None:
    print("| Group | Model left out | Layouts | Runs | Mean | Worst | Signed mean |\n" + "| --- " * 7 + "|")
    for group, of_group in grouped(runs, lambda run: run["group"]).items():
        models = grouped(of_group, lambda run: run["model"])
        for model, own in (models | {"**all**": of_group} if len(models) > 1 else models).items():
            sizes, signed = zip(*errors_by_layout(own), strict=True)
            figures = f"{mean(sizes):.1%} | {max(sizes):.1%} | {mean(signed):+.1%}"
            print(f"| {group} | {model} | {len(sizes)} | {len(own)} | {figures} |")


def draw(runs: list[Run], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "debubble", "font.size": 10})
    figure, (times, errors) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    times.plot([0.15, 100], [0.15, 100], color="0.6", linewidth=1)
    errors.axhspan(-5, 5, color="0.92")
    errors.axhline(0, color="0.6", linewidth=1)
    for group, own in grouped(runs, lambda run: run["group"]).items():
        measured, style = [float(run["measured_s"]) for run in own], {"marker": MARKERS[group], "markersize": 4, "alpha": 0.7}
        times.plot(measured, [float(run["predicted_s"]) for run in own], linestyle="", label=group, **style)
        errors.plot(measured, [100 * error(run) for run in own], linestyle="", **style)
    times.set(xscale="log", yscale="log", ylabel="predicted step time (s)", title="Each model left out of the fit")
    errors.set(xscale="log", ylabel="predicted over measured (%)", title="Errors; the band is ±5%")
    for axis in (times.xaxis, times.yaxis, errors.xaxis):
        axis.set_major_formatter("{x:g}")
    for axes in (times, errors):
        axes.set_xlabel("measured step time (s)")
    times.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(path: str) -> None:
    runs = list(csv.DictReader(Path(path).read_text().splitlines()))
    print_table(runs)
    draw(runs, ROOT / "docs/images/accuracy.svg")
    groups = grouped(runs, lambda run: run["group"])
    typical = {group: round(mean(size for size, _ in errors_by_layout(own)), 3) for group, own in groups.items()}
    (ROOT / "model/src/layer/typical_errors.json").write_text(json.dumps(typical, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
