"""What every script promises about its options and its run folder."""

import csv
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scripts import ROOT, TASKS, short
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import utils
from utils.identity import fingerprint

COLUMNS = "step episodes updates replayed_steps seconds update_seconds train_return test_return test_win_rate"
every_script = pytest.mark.parametrize("script", TASKS)


def weights(folder):
    return torch.cat([w.flatten() for w in torch.load(folder / "weights.pt", weights_only=True).values()])


def command(folder, *argv):
    return subprocess.run(
        [sys.executable, ROOT / "qrelation_smac.py", *argv], cwd=folder, capture_output=True, text=True
    )


@every_script
def test_run_folder(train, script):
    folder = train(script, short(script))
    method, on_smac = script.removeprefix("baselines."), TASKS[script] == "3m"
    config = json.loads((folder / "config.json").read_text())
    assert (config["format"], config["method"], config["device"]) == (1, method, "cpu")
    assert config["backend"] == ("sim" if on_smac else "builtin")
    assert (config["options"]["env_id"], config["options"]["batch_size"]) == (TASKS[script], 4)
    assert (
        config["code"]
        == fingerprint(folder / f"{method}.py")
        == fingerprint(Path(importlib.import_module(script).__file__))
    )
    assert config["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]

    with open(folder / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    steps = [int(row["step"]) for row in rows]
    assert list(rows[0]) == COLUMNS.split()
    assert [min(step, 800) // 400 for step in steps[:2]] == [1, 2]
    assert steps[-2] < 900 <= steps[-1] < 900 + 2 * 200
    assert 0 < float(rows[-1]["update_seconds"]) < float(rows[-1]["seconds"])
    assert int(rows[-1]["replayed_steps"]) >= 4 * int(rows[-1]["updates"]) > 0
    assert (rows[-1]["test_win_rate"] != "") == on_smac

    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Scalars("charts/test_return")] == steps
    assert events.Scalars("losses/td")[-1].value > 0


@every_script
def test_one_seed_gives_one_run_however_often_it_is_tested(train, metrics, script):
    brief = "--total-timesteps 450 --eval-interval"
    often, rarely, other = (train(script, short(script, f"{brief} {more}")) for more in ("200", "999", "999 --seed 2"))
    assert metrics(often)[-1:] == metrics(rarely)
    assert torch.equal(weights(often), weights(rarely))
    assert not torch.equal(weights(often), weights(other))


@pytest.mark.parametrize("num_envs", [1, 7])
def test_updates_per_episode_do_not_depend_on_the_number_of_environments(train, metrics, num_envs):
    options = f"--env-id TwoStep --total-timesteps 70 --batch-size 4 --updates-per-episode 0.5 --num-envs {num_envs}"
    (row,) = metrics(train("qrelation_smac", options))
    assert [row[name] for name in ("step", "episodes", "updates", "replayed_steps")] == ["70", "35", "16", "128"]


@every_script
def test_paper_restores_settings_but_an_option_beside_it_wins(train, capsys, script):
    module = importlib.import_module(script)
    args = utils.parse(module.Args, module.paper_recipe, ["--view", module.Args.view, "--paper"])
    assert module.paper_recipe(args) | {"view": "auto"} == {
        name: getattr(args, name) for name in module.paper_recipe(args)
    }
    train(script, "--env-id Matrix --total-timesteps 1 --eval-episodes 1 --paper --view auto")
    assert "Departures from the paper's settings: --view auto (paper: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "option"),
    [
        *((script, "--gamma 1.5") for script in TASKS),
        *(("qrelation_smac", option) for option in ("--gamma nan", "--num-envs 0", "--seed -1", "--buffer-steps 5")),
        ("qrelation_smac", "--buffer-episodes 3"),
        ("marc_lbf", "--buffer-steps 5"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_written(train, tmp_path, script, option):
    with pytest.raises(utils.UsageError, match=option.split()[0]):
        train(script, short(script, option))
    assert not any(tmp_path.iterdir())


def test_a_run_never_overwrites_a_folder(train, tmp_path):
    (tmp_path / "run 0").mkdir()
    (tmp_path / "run 0" / "notes.txt").write_text("mine")
    with pytest.raises(utils.UsageError, match="not empty"):
        train("qrelation_smac", "--env-id Matrix")
    assert [path.name for path in (tmp_path / "run 0").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("script", ["qrelation_smac", "marc_lbf"])
def test_divergence_stops_the_run_and_keeps_finite_weights(train, tmp_path, script):
    options = "--env-id Matrix --total-timesteps 200 --eval-interval 8 --batch-size 32 --learning-rate 1e30"
    with pytest.raises(utils.UsageError, match="diverged"):
        train(script, options)
    assert weights(tmp_path / "run 0").isfinite().all()


def test_fingerprint_sees_code_but_not_comments(tmp_path):
    def of(source):
        (tmp_path / "script.py").write_text(source)
        return fingerprint(tmp_path / "script.py")

    assert of('"""One."""\nx = 1  # a') == of('"""Two."""\n\nx = (1)  # b') != of("x = 2")


def test_the_main_job_says_what_it_runs_on_and_never_shares_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("SC2PATH", str(tmp_path / "no game"))
    for _ in range(2):
        result = command(tmp_path, "--map-name", "mmm2", "--cuda", "--total-timesteps", "1")
    lines = result.stdout.splitlines()
    assert result.returncode == 0
    assert "Using the simulator" in lines[1]
    assert "CPU" in lines[2] and "--cuda" in lines[2]
    assert "simulator" in lines[-1] and "simulator" in result.stderr
    assert len(list(tmp_path.glob("runs/MMM2/qrelation_smac/sim-*/weights.pt"))) == 2


def test_a_mistake_ends_with_one_line(tmp_path):
    result = command(tmp_path, "--map-name", "MMM3")
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1 and "MMM2" in result.stderr
    assert not any(tmp_path.iterdir())
