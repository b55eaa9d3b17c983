"""Rebuilds the docs' tables and plots from the runs in docs/results.

    python -m docs.report

A page asks for a table with the lines `<!-- begin NAME -->` and `<!-- end -->`, which then get it between them.
"""

import re
import shlex
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from docs.experiments import CLAIMS, EXPERIMENTS, HEADLINE, NAMES, WOLFPACK, Claim, script_for
from tools import plot, sweep
from tools.intervals import student
from tools.programs import find_script
from tools.results import Group, Result
from utils import UsageError
from utils.folder import read_config, read_metrics
from utils.options import reporting_mistakes

DOCS = Path(__file__).parent
BLOCK = re.compile(r"^<!-- begin ([^\n]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


class Cell(NamedTuple):
    """One row of an experiment's table, on one task."""

    heading: str  # the task, with its backend
    runs: list[Result]  # those that are finished, each cut at the experiment's steps
    planned: int


def shared_options(name: str, task: str) -> str:
    experiment = EXPERIMENTS[name]
    on_smac = sweep.cached_env(task, "sim").spec.backend == "sim"
    return "--backend sim " * on_smac + f"--total-timesteps {experiment.tasks[task]}"


def finished_run(planned: sweep.Cell, seed: int) -> Result | None:
    """The committed run that is like `planned` but for its seed."""
    folder = planned.args.run_dir.with_name(re.sub(r"\d+$", str(seed), planned.args.run_dir.name))
    if not folder.exists():
        return None
    wanted, run = Result(folder, planned.config, []), Result(folder, read_config(folder), read_metrics(folder))
    run.config["options"]["total_timesteps"] = wanted.total  # a longer run begins as a shorter one does
    if (run.task, run.recipe, run.seed) != (wanted.task, wanted.recipe, seed):
        raise UsageError(f"{folder} was not run with the options that its experiment has now. Run it again.")
    last = int(np.searchsorted(run.column("step"), wanted.total))
    return run._replace(rows=run.rows[: last + 1]) if run.finished else None


@cache
def cells(name: str) -> dict[tuple[str, str], Cell]:
    """An experiment's cells, by row and task."""
    found, where = {}, sweep.Args((), out=DOCS / "results" / name)
    for each in EXPERIMENTS[name].sweeps:
        for script, options, task in product(each.scripts, each.options, EXPERIMENTS[name].tasks):
            argv = shlex.split(f"--env-id {task} {shared_options(name, task)} {options}")
            planned = sweep.plan(find_script(script_for(script, task)), argv, where)
            runs = [run for seed in each.seeds if (run := finished_run(planned, seed))]
            if len({str(run.code) for run in runs}) > 1:
                raise UsageError(f"the seeds beside {runs[0].folder} come from different code. Run them again.")
            heading = Result(Path(), planned.config, []).task + " (a variant)" * (task == WOLFPACK)
            found[f"{NAMES[script]} {options}".strip(), task] = Cell(heading, runs, len(each.seeds))
    return found


def scores(name: str, row: str, task: str, metric: str = "") -> list[float]:
    experiment = EXPERIMENTS[name]
    return [run.column(metric or experiment.metric)[-experiment.tests :].mean() for run in cells(name)[row, task].runs]


def number(value: float, name: str, task: str, sign: str = "") -> str:
    if EXPERIMENTS[name].metric == "test_win_rate":
        return f"{100 * value:{sign}.0f}"
    return f"{value:{sign}.{0 if task == WOLFPACK else 2}f}"


def estimate(name: str, row: str, task: str, metric: str = "") -> str:
    values = scores(name, row, task, metric)
    margin = f" ± {number(student(values)[1] - np.mean(values), name, task)}" if len(values) > 1 else ""
    return number(float(np.mean(values)), name, task) + margin


def cell_text(name: str, row: str, task: str) -> str:
    experiment, cell, text = EXPERIMENTS[name], cells(name)[row, task], "not run"
    if count := len(cell.runs):
        greedy = f", greedy {estimate(name, row, task, 'test_return')}" * (experiment.metric == "train_return")
        seeds = f"{count} of {cell.planned} seeds" if count < cell.planned else f"{count} seed{'s' * (count > 1)}"
        minutes = np.mean([run.rows[-1]["seconds"] for run in cell.runs]) / 60
        text = f"**{estimate(name, row, task)}**{greedy} ({seeds}, {minutes:.0f} min)"
    published = dict(zip(experiment.tasks, experiment.published.get(row, ()), strict=False)).get(task)
    return f"{text}; authors: {published}" if published else text


def markdown(header: list[str], *rows: list[str]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def styled(row: str) -> str:
    return re.sub(r"--.*", r"`\g<0>`", row)


def column_name(name: str, task: str) -> str:
    steps = EXPERIMENTS[name].tasks[task]
    heading = next(cell.heading for (_, other), cell in cells(name).items() if other == task)
    return f"{heading}, {f'{steps / 1e6:g}M' if steps >= 1e6 else f'{steps / 1e3:g}k'} steps"


def commands(name: str) -> list[str]:
    """The sweeps that make an experiment's runs."""
    lines = []
    for each in EXPERIMENTS[name].sweeps:
        alike = defaultdict(list)
        for task in EXPERIMENTS[name].tasks:
            alike[" ".join(script_for(script, task) for script in each.scripts), shared_options(name, task)].append(
                task
            )
        options = "".join(f' --options="{options}"' for options in each.options if any(each.options))
        lines += [
            f"python -m tools.sweep --scripts {scripts} --tasks {' '.join(tasks)} "
            f'--seeds {" ".join(map(str, each.seeds))} --shared="{shared}"{options} --out runs/{name}'
            for (scripts, shared), tasks in alike.items()
        ]
    return lines


def table(name: str) -> str:
    tasks, rows = EXPERIMENTS[name].tasks, dict.fromkeys(row for row, _ in cells(name))
    return markdown(
        ["Method", *(column_name(name, task) for task in tasks)],
        *([styled(row), *(cell_text(name, row, task) for task in tasks)] for row in rows),
    )


def gap_interval(ours: list[float], rival: list[float] | float) -> tuple[float, float] | None:
    """The 95% interval of our mean less the rival's (Welch's), or less a number. None without two seeds a side."""
    if len(ours) < 2 or (isinstance(rival, list) and len(rival) < 2):
        return None
    if isinstance(rival, list):
        return stats.ttest_ind(ours, rival, equal_var=False).confidence_interval()
    low, high = student(ours)
    return float(low - rival), float(high - rival)


def verdict(gaps: list[tuple[float, float] | None]) -> str:
    if any(gap and gap[1] < 0 for gap in gaps):
        return "not held"
    return "held" if all(gap and gap[0] > 0 for gap in gaps) else "undecided"


def claim_row(claim: Claim) -> list[str]:
    name = claim.experiment
    sides = [
        (scores(name, row, task), scores(name, rival, task) if isinstance(rival, str) else rival)
        for task, row, rival in claim.comparisons
    ]
    gaps = [gap_interval(*each) for each in sides]
    leads = [float(np.mean(ours) - np.mean(rival)) for ours, rival in sides if ours and rival != []]
    if not leads:
        evidence = "not run"
    elif len(gaps) == 1:
        lead, *ends = (number(value, name, claim.comparisons[0][0], "+") for value in [*leads, *(gaps[0] or ())])
        evidence = f"a gap of {lead} ({' to '.join(ends) or 'one seed'})"
    else:
        ahead, sure = sum(lead > 0 for lead in leads), sum(gap[0] > 0 for gap in gaps if gap)
        evidence = f"{len(leads)} of {len(gaps)} comparisons run: ahead in {ahead}, beyond the interval in {sure}"
    return [claim.text, verdict(gaps), evidence]


def solved_row(row: str, run: Result) -> list[str]:
    """When the mean of five tests first reaches 85%."""
    wins = plot.smoothed(run, "test_win_rate", 5)
    first = next((test for test, mean in zip(run.rows, wins, strict=True) if mean >= 0.85), None)
    when = f"{first['step'] / 1e6:.2f}M steps, {first['seconds'] / 60:.0f} min" if first else "never"
    return [styled(row), str(run.seed), when, f"{100 * wins[-1]:.0f}"]


def block(request: str) -> str:
    """`headline`, `solved`, `claims`, or an experiment's name, for its table and commands."""
    if request == "headline":
        rows = ([styled(row), column_name(name, task), cell_text(name, row, task)] for name, row, task in HEADLINE)
        return markdown(["Method", "Task", "Score"], *rows)
    if request == "solved":
        rows = (solved_row(row, run) for (row, _), cell in cells("mmm2").items() for run in cell.runs)
        return markdown(["Method", "Seed", "First wins 85%", "Wins at the end, %"], *rows)
    if request == "claims":
        return markdown(["Claim", "Verdict", "Evidence"], *map(claim_row, CLAIMS))
    return "\n".join([table(request), "", "```sh", *commands(request), "```"])


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    return {
        page: BLOCK.sub(
            lambda found: f"<!-- begin {found[1]} -->\n{block(found[1])}\n<!-- end -->", page.read_text("utf-8")
        )
        for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    }


def report() -> None:
    for page, text in pages().items():
        page.write_text(text, "utf-8")
    for name, experiment in EXPERIMENTS.items():
        if experiment.figure and any(cell.runs for cell in cells(name).values()):
            groups = [Group(cell.heading, row, cell.runs) for (row, _), cell in cells(name).items() if cell.runs]
            figure, _ = plot.chart(groups, plot.Args(metric=experiment.metric, smooth=5))
            figure.savefig(DOCS / "figures" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    with reporting_mistakes():
        report()
