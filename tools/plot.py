"""Draws learning curves with 95% intervals over seeds, and writes the matching table.

python -m tools.plot runs/
python -m tools.plot runs/ --metric train_return --x minutes --out figures/foraging
"""

import csv
import math
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tools.cli import run_tool
from tools.intervals import student
from tools.results import Group, Result, find_runs, group
from utils import Count, UsageError

METRICS = {
    "test_win_rate": "greedy test win rate",
    "test_return": "greedy test return",
    "train_return": "sampled training return",
}
COLOURS = (*mpl.color_sequences["tab10"], *mpl.color_sequences["tab20b"][::2])
STYLE: Any = {"text.parse_math": False, "font.size": 9}


@dataclass
class Args:
    """Draw learning curves with 95% intervals over seeds, as PNG and PDF, with their table as Markdown and CSV."""

    folders: tyro.conf.Positional[tuple[Path, ...]] = (Path("runs"),)  # searched for runs, at any depth
    out: Path | None = None  # the four files' path, without a suffix; by default `results` in the first folder
    metric: Literal["test_win_rate", "test_return", "train_return"] | None = None  # by default wins, else test return
    x: Literal["steps", "minutes"] = "steps"  # the horizontal axis
    smooth: Count = 1  # each point, and each final score, is the mean of this many tests up to it
    accept_code_change: bool = False  # pool runs that different versions of a script or task made


class Curve(NamedTuple):
    """The finished seeds of a group, or one unfinished run."""

    label: str
    runs: list[Result]
    colour: Any

    @property
    def status(self) -> str:
        run = self.runs[0]
        return "finished" if run.finished else f"unfinished: {run.step:,} of {run.total:,} steps"


def curves_of(groups: list[Group], labels: list[str]) -> list[Curve]:
    curves = []
    for each in groups:
        colour = COLOURS[labels.index(each.label) % len(COLOURS)]
        parts = [[run for run in each.runs if run.finished], *([run] for run in each.runs if not run.finished)]
        curves += [Curve(each.label, runs, colour) for runs in parts if runs]
    return curves


def metric_for(curves: list[Curve], args: Args) -> str:
    runs = [run for curve in curves for run in curve.runs]
    has_wins = all(row["test_win_rate"] is not None for run in runs for row in run.rows)
    if args.metric == "test_win_rate" and not has_wins:
        raise UsageError(f"{runs[0].task} has no wins. Choose another --metric, or leave its runs out.")
    return args.metric or ("test_win_rate" if has_wins else "test_return")


def smoothed(run: Result, metric: str, window: int) -> np.ndarray:
    values = run.column(metric)
    window = min(window, len(values))
    return np.convolve(values, np.ones(window))[: len(values)] / np.arange(1, len(values) + 1).clip(max=window)


def summary(scores: list[Any], metric: str) -> tuple[Any, Any, Any]:
    """The mean over seeds, and the two ends of its interval."""
    low, high = np.clip(student(scores), *((0, 1) if metric == "test_win_rate" else (-np.inf, np.inf)))
    return np.mean(scores, axis=0), low, high


def draw(axes: Axes, curve: Curve, metric: str, args: Args) -> None:
    xs = [run.column("step") if args.x == "steps" else run.column("seconds") / 60 for run in curve.runs]
    # Seeds are tested at slightly different points, so they are compared over the span that all of them cover.
    first, last = max(x[0] for x in xs), min(x[-1] for x in xs)
    grid = np.unique(np.clip(max(xs, key=len), min(first, last), last))
    scores = [np.interp(grid, x, smoothed(run, metric, args.smooth)) for x, run in zip(xs, curve.runs, strict=True)]
    mean, low, high = summary(scores, metric)
    finished, n = curve.runs[0].finished, len(curve.runs)
    seeds = f"{n} seed{'s' * (n > 1)}" if finished else f"seed {curve.runs[0].seed}, unfinished"
    label = textwrap.fill(f" {curve.label} ({seeds})", 60)  # a legend leaves out what begins with an underscore
    axes.plot(
        grid, mean, "-" if finished else ":", marker="o" if len(grid) == 1 else "", color=curve.colour, label=label
    )
    axes.fill_between(grid, low, high, color=curve.colour, alpha=0.2, lw=0)


def table_row(curve: Curve, metric: str, args: Args) -> dict[str, Any]:
    mean, low, high = summary([smoothed(run, metric, args.smooth)[-1] for run in curve.runs], metric)
    return {
        "task": curve.runs[0].task,
        "method": curve.label,
        "metric": METRICS[metric] + (f", mean of the last {args.smooth} tests" if args.smooth > 1 else ""),
        "mean": float(mean),
        "low": None if math.isnan(low) else float(low),
        "high": None if math.isnan(high) else float(high),
        "interval": "95% Student's t over seeds" if len(curve.runs) > 1 else "none: one seed",
        "seeds": len(curve.runs),
        "seed_list": " ".join(str(run.seed) for run in curve.runs),
        "steps": min(curve.runs[0].step, curve.runs[0].total),
        "minutes": round(float(np.mean([run.rows[-1]["seconds"] for run in curve.runs])) / 60, 1),
        "status": curve.status,
    }


def markdown(rows: list[dict[str, Any]]) -> str:
    def line(*cells: object) -> str:
        texts = (
            re.sub(r"[\\`*|<>\[\]$~&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(cell).split())) for cell in cells
        )
        return f"| {' | '.join(texts)} |\n"

    text = (
        line("Task", "Method", "Metric", "Mean", "95% interval", "Seeds", "Steps", "Minutes", "Status")
        + "|---" * 9
        + "|\n"
    )
    for row in rows:
        interval = "none" if row["low"] is None else f"{row['low']:.3g} to {row['high']:.3g}"
        seeds = f"{row['seeds']} ({row['seed_list'].replace(' ', ', ')})"
        first = (row["task"], row["method"], row["metric"], f"{row['mean']:.3g}")
        text += line(*first, interval, seeds, f"{row['steps']:,}", row["minutes"], row["status"])
    return text + "\nScores are from the end of each run. Intervals are Student's t over seeds.\n"


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    def inert(cell: Any) -> Any:  # a spreadsheet would run such text as a formula
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([list(rows[0]), *(map(inert, row.values()) for row in rows)])


@mpl.rc_context(STYLE)
def chart(groups: list[Group], args: Args) -> tuple[Figure, list[dict[str, Any]]]:
    """One panel for each task, and a row of the table for each curve."""
    labels = list(dict.fromkeys(each.label for each in groups))
    groups = [each._replace(runs=[run for run in each.runs if run.rows]) for each in groups]
    tasks = list(dict.fromkeys(each.task for each in groups if each.runs))
    columns = min(len(tasks), 3)
    figure = Figure(figsize=(1 + 4.5 * columns, 0.3 + 4.4 * math.ceil(len(tasks) / columns)), layout="constrained")
    rows = []
    for index, task in enumerate(tasks):
        curves = curves_of([each for each in groups if each.task == task], labels)
        metric = metric_for(curves, args)
        axes = figure.add_subplot(math.ceil(len(tasks) / columns), columns, index + 1)
        for curve in curves:
            draw(axes, curve, metric, args)
            rows.append(table_row(curve, metric, args))
        axes.set(title=task, xlabel=args.x, ylabel=METRICS[metric], xlim=(0, None))
        if args.x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False)
    smoothing = f" Each point averages {args.smooth} tests." if args.smooth > 1 else ""
    figure.supxlabel(f"Means over seeds, with 95% Student's t intervals.{smoothing}", size=8)
    return figure, rows


@mpl.rc_context(STYLE)
def plot(args: Args) -> list[dict[str, Any]]:
    figure, rows = chart(group(find_runs(args.folders), args.accept_code_change), args)
    out = (args.out or args.folders[0] / "results").expanduser()
    out = out / "results" if out.is_dir() and args.out else out
    out = out.with_suffix("") if out.suffix in (".png", ".pdf", ".md", ".csv") else out
    if (out.parent / "config.json").exists() and out.name == "metrics":
        raise UsageError(f"--out {out} would overwrite a run's metrics.csv. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{out}.png", dpi=130)
    figure.savefig(f"{out}.pdf")
    Path(f"{out}.md").write_text(markdown(rows), encoding="utf-8")
    write_csv(Path(f"{out}.csv"), rows)
    print(f"{markdown(rows)}\nSaved {out}.png, .pdf, .md and .csv")
    return rows


if __name__ == "__main__":
    run_tool(plot, Args)
