"""The docs' tables are what the committed runs say."""

import shlex

import pytest
import tyro

from docs import report
from docs.experiments import EXPERIMENTS, Claim
from tools import sweep
from utils import UsageError
from utils.folder import COLUMNS, write_config, write_metrics


def test_the_docs_match_the_runs():
    for page, text in report.pages().items():
        assert page.read_text("utf-8") == text, f"{page.name} is out of date. Run: python -m docs.report"


def test_every_experiment_is_shown_and_every_run_is_used():
    shown = {request for text in report.pages().values() for request in report.BLOCK.findall(text)}
    assert shown >= {*EXPERIMENTS, "claims"}
    used = {run.folder for name in EXPERIMENTS for cell in report.cells(name).values() for run in cell.runs}
    assert used == {path.parent for path in (report.DOCS / "results").rglob("config.json")}


def test_the_commands_make_the_runs_of_their_table():
    plans = [sweep.plan_all(tyro.cli(sweep.Args, args=shlex.split(line)[3:])) for line in report.commands("marc")]
    made = {cell.args.run_dir.relative_to("runs") for cells, _ in plans for cell in cells}
    cells = report.cells("marc").values()
    assert len(made) == sum(cell.planned for cell in cells) and not any(failures for _, failures in plans)
    assert made >= {run.folder.relative_to(report.DOCS / "results") for cell in cells for run in cell.runs}


def test_a_run_counts_only_with_the_planned_options_and_up_to_the_planned_steps(tmp_path):
    argv = shlex.split("--env-id 3m --backend sim --total-timesteps 200")
    planned = sweep.plan(report.find_script("qmix"), argv, sweep.Args((), out=tmp_path))
    planned.args.run_dir.mkdir(parents=True)

    def last_step(steps, **options):
        write_config(planned.args.run_dir, planned.config | {"options": planned.config["options"] | options})
        write_metrics(planned.args.run_dir, [dict.fromkeys(COLUMNS, step) for step in steps])
        return (run := report.finished_run(planned, 1)) and run.step

    assert last_step([101]) is None
    assert last_step([101, 203, 305], total_timesteps=300) == 203
    with pytest.raises(UsageError, match="options"):
        last_step([101, 203], gamma=0.5)


def test_gaps_and_verdicts():
    ahead, behind = report.gap_interval([4, 5, 6], [1, 2, 3]), report.gap_interval([4, 5, 6], 8.0)
    assert ahead == pytest.approx((0.733, 5.267), abs=1e-3)  # 3 -+ 2.776 * sqrt(2 / 3)
    assert behind == pytest.approx((-5.484, -0.516), abs=1e-3)  # -3 -+ 4.303 / sqrt(3)
    level, unknown = report.gap_interval([4, 5, 6], [3, 5, 7]), report.gap_interval([4, 5, 6], [0])
    assert [report.verdict([ahead, other]) for other in (ahead, behind, level, unknown)] == [
        "held", "not held", "undecided", "undecided",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("rivals", "verdict", "evidence"),
    [
        (["absent"], "undecided", "not run"),
        (["weak"], "held", "a gap of +30 (+7 to +53)"),
        (["lone"], "undecided", "a gap of -10 (one seed)"),
        ([0.8], "not held", "a gap of -30 (-55 to -5)"),
        (["weak", "lone", "absent", 0.4], "undecided", "3 of 4 comparisons run: ahead in 2, beyond the interval in 1"),
    ],
)
def test_a_claims_evidence(monkeypatch, rivals, verdict, evidence):
    wins = {"ours": [0.4, 0.5, 0.6], "weak": [0.1, 0.2, 0.3], "lone": [0.6], "absent": []}
    monkeypatch.setattr(report, "scores", lambda _, row, __: wins[row])
    claim = Claim("", "mmm2", [("MMM2", "ours", rival) for rival in rivals])
    assert report.claim_row(claim)[1:] == [verdict, evidence]
