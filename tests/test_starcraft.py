"""The real game's adapter, run on stand_in_smac.py."""

import importlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from envs.interface import TaskError
from envs.smac import SimulatedEnv, starcraft_install, starcraft_process
from envs.smac.starcraft import StarCraft, missing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in game is a POSIX shell")


class Machine:
    """A folder with the stand-in smac and an empty game installed."""

    def __init__(self, folder):
        self.folder = folder
        self.site = folder / "site"
        self.write("site/smac/__init__.py")
        self.write("site/smac/env/starcraft2/__init__.py")
        self.write("site/smac/env/__init__.py", Path(__file__).with_name("stand_in_smac.py").read_text())
        self.write("site/smac-1.0.0.dist-info/METADATA", "Name: SMAC\nVersion: 1.0.0\n")
        self.write("game/Versions/Base69232/SC2_x64")
        self.write("game/Versions/Base75689/SC2_x64")
        self.write("game/Maps/SMAC_Maps/3m.SC2Map")
        self.write("game/Maps/SMAC_Maps/2s_vs_1sc.SC2Map")
        self.write("games")
        (folder / "tmp").mkdir()

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def launches(self):
        """The (game's pid, worker's pid, seed) of each launch so far."""
        return [tuple(map(int, line.split())) for line in (self.folder / "games").read_text().splitlines()]

    def running(self):
        """The games and workers that are alive."""
        pids = ",".join(str(pid) for launch in self.launches() for pid in launch[:2])
        listing = subprocess.run(["ps", "-o", "pid=,stat=", "-p", pids], capture_output=True, text=True).stdout
        return {int(pid) for pid, state in map(str.split, listing.splitlines()) if not state.startswith("Z")}

    def wait_until_clean(self):
        wait_until(lambda: not self.running() and not any((self.folder / "tmp").iterdir()))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.syspath_prepend(machine.site)
    monkeypatch.setenv("SC2PATH", str(tmp_path / "game"))
    monkeypatch.setenv("STAND_IN", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return machine


@pytest.fixture
def env(machine):
    env = StarCraft("3m", seed=0, games=3)
    yield env
    env.close()
    machine.wait_until_clean()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def fight(step):
    """Shoot at the last enemy in range, or else stand."""
    avail = step.avail.copy()
    avail[..., 2:6] = False
    return avail.shape[-1] - 1 - avail[..., ::-1].argmax(-1)


def play_beside(env, step, twins):
    """Play a batch to its end, checking each episode against a simulator that has had the same seed and resets."""
    total = np.zeros(len(twins))
    while not step.done.all():
        last, actions = step, fight(step)
        step = env.step(actions)
        total += step.reward.sum(1)
        for row, twin in enumerate(twins):
            reward = 0
            if not last.done[row]:
                reward, ended, info = twin.step(actions[row].tolist())
                assert (step.terminated[row], step.won[row]) == (ended, info["battle_won"])
            np.testing.assert_allclose(step.reward[row], reward / 3, rtol=1e-6)
            np.testing.assert_array_equal(step.obs[row], twin.get_obs())
            np.testing.assert_array_equal(step.state[row], twin.get_state())
            np.testing.assert_array_equal(step.avail[row], twin.get_avail_actions())
            np.testing.assert_array_equal(step.present[row, :3], ~step.avail[row, :, 0])
    assert (total > 0).all() and not step.truncated.any() and not step.aborted.any()
    return step


def twin_of(launch, resets=1):
    twin = SimulatedEnv(map_name="3m", seed=launch[2])
    for _ in range(resets):
        twin.reset()
    return twin


def test_games_launch_as_needed_and_play_as_smac_does(env, machine):
    assert (env.max_batch, env.spec.backend) == (3, "starcraft")
    assert env.versions() == {"starcraft_build": "75689", "smac": "1.0.0"}
    assert machine.launches() == []

    env.step(fight(env.reset([1])))  # resets in the first episode must add no game and leave the rewards alone
    env.reset([2])
    first = env.reset([3, 4])
    launches = machine.launches()
    assert len(launches) == 2 and launches[0][2] != launches[1][2]
    kept = first.obs.copy()
    end = play_beside(env, first, [twin_of(launches[0], resets=3), twin_of(launches[1])])
    np.testing.assert_array_equal(first.obs, kept)
    assert [array.dtype.name for array in end[:8]] == [
        *("float32", "float32", "bool", "float32", "int64", "bool", "float32", "float32")
    ]

    again = env.step(np.zeros((2, 3), int))
    for repeated, expected in zip(again, end._replace(reward=0 * end.reward), strict=True):
        np.testing.assert_array_equal(repeated, expected)
    assert len(env.reset([5]).obs) == 1 and machine.launches() == launches
    assert not {"smac", "pysc2"} & sys.modules.keys()


def test_games_step_side_by_side(env, machine):
    step = env.reset([7, 7])
    machine.write("fault", "step meet 2")
    step = env.step(fight(step))
    assert not step.done.any()
    np.testing.assert_array_equal(step.state[0], step.state[1])  # launched with one seed


def test_a_timeout_is_truncated(machine):
    env = StarCraft("2S_VS_1SC", seed=0)
    step = env.reset([0])
    for _ in range(env.spec.episode_limit):
        assert not step.done.any()
        step = env.step(np.ones((1, 2), int))
    assert step.truncated.all() and not (step.terminated | step.won | step.aborted).any()
    del env  # garbage collection closes it too
    machine.wait_until_clean()


@pytest.mark.parametrize("fault", ["crash", "die"])
def test_a_failure_in_the_first_episode_aborts_it_and_spoils_no_other(env, machine, fault, caplog):
    before = env.reset([0])
    machine.write("fault", f"step {fault} 1")
    step = env.step(fight(before))
    assert step.aborted.all() and not (step.terminated | step.truncated | step.won).any() and not step.reward.any()
    np.testing.assert_array_equal(step.state, before.state)
    assert env.step(fight(step)).aborted.all()
    assert "game 0 failed" in caplog.text
    machine.wait_until_clean()

    step = env.reset([1])
    _, relaunch = machine.launches()
    play_beside(env, step, [twin_of(relaunch)])


def test_one_failure_leaves_the_other_game_playing(env, machine):
    env.reset([0])
    step = env.reset([0, 1])
    os.kill(machine.launches()[0][1], signal.SIGKILL)
    while not step.done.all():
        step = env.step(fight(step))
    assert step.aborted.tolist() == [True, False] and step.terminated.tolist() == [False, True]


def test_a_failed_reset_is_retried_and_a_finished_episode_forgives_it(env, machine):
    for _ in range(2):
        machine.write("fault", "reset crash 2")
        step = env.reset([0])
        play_beside(env, step, [twin_of(machine.launches()[-1])])
    assert machine.running() == set(machine.launches()[-1][:2])


@pytest.mark.parametrize("call", ["reset", "step"])
def test_a_game_that_keeps_failing_is_an_error(env, machine, call):
    machine.write("fault", f"{call} crash 99")
    with pytest.raises(TaskError, match=r"3 times in a row \(ConnectionError: the game crashed\).\n.*random_agents"):
        for seed in range(4):
            env.step(fight(env.reset([seed])))
    assert len(machine.launches()) == 3
    machine.wait_until_clean()


def test_a_frozen_game_is_given_up(machine, monkeypatch):
    # Simpler than the stand-in, whose start-up alone could use up a short patience.
    frozen = f"""
import time
class StarCraft2Env:
    def __init__(self, **options): pass
    def get_env_info(self): return {SimulatedEnv(map_name="3m").get_env_info()}
    def reset(self): time.sleep(120)
"""
    machine.write("site/smac/env/__init__.py", frozen)
    env = StarCraft("3m", seed=0)
    env.close()
    monkeypatch.setattr(starcraft_process, "PATIENCE", 0.2)
    with pytest.raises(TaskError, match=r"no answer in 0\.2 s"):
        env.reset([0])


def test_reset_works_after_an_interrupted_step(env, machine, monkeypatch):
    def interrupt(worker):
        raise KeyboardInterrupt

    step = env.reset([0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(starcraft_process.Worker, "receive", interrupt)
        env.step(fight(step))
    step = env.reset([1])
    play_beside(env, step, [twin_of(machine.launches()[-1])])


def test_misuse_is_named_and_costs_no_game(env, machine):
    with pytest.raises(TaskError, match="Call reset"):
        env.step(np.ones((1, 3), int))
    for seeds in [], [0, 1, 2, 3]:
        with pytest.raises(TaskError, match="1 to 3 seeds"):
            env.reset(seeds)
    step = env.reset([0])
    for action in 0, -1, 9:
        with pytest.raises(TaskError, match=f"agent 2 of episode 0 cannot take action {action}"):
            env.step(np.array([[1, 1, action]]))
    assert not env.step(fight(step)).done.any()
    with pytest.raises(TaskError, match="at least one game"):
        StarCraft("3m", seed=0, games=0)
    with pytest.raises(TaskError, match="Did you mean MMM"):
        StarCraft("MMM3", seed=0)


@pytest.mark.parametrize(
    ("removed", "message", "is_installed"),
    [
        ("site/smac", "smac is not installed. Run: pip install .* git", False),
        ("site/smac/__init__.py", "smac is not installed", False),
        ("site/smac/env", "not oxwhirl's .* pip uninstall smac", False),
        ("game", "StarCraft II is not in .*game. .* SC2PATH", False),
        ("game/Versions", "StarCraft II is not in", False),
        ("game/Maps/SMAC_Maps/3m.SC2Map", r"3m\.SC2Map is missing. Copy .* into .*game/Maps\.$", True),
    ],
)
def test_a_missing_part_is_named(machine, monkeypatch, removed, message, is_installed):
    assert missing() is None
    shutil.move(machine.folder / removed, machine.folder / "removed")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(machine.site)])  # hides a real smac
        importlib.invalidate_caches()
        with pytest.raises(TaskError, match=message) as error:
            StarCraft("3m", seed=0)
        assert missing() == (None if is_installed else str(error.value))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise TypeError('Descriptors cannot be created directly.\\nMore.')", "Unset PROTOCOL_BUFFERS_PYTHON"),
        ("import no_pysc2", r"failed to load \(ModuleNotFoundError: No module named 'no_pysc2'\)"),
        ("def StarCraft2Env(map_name, **options): {}[map_name]", "no entry for the map 3m"),
        (
            "import collections, types\n"
            "def StarCraft2Env(**options): return types.SimpleNamespace(get_env_info=collections.Counter)",
            "other sizes",
        ),
    ],
    ids=["protobuf", "dependency", "map entry", "fork"],
)
def test_a_broken_smac_is_named(machine, source, message):
    machine.write("site/smac/env/__init__.py", source)
    with pytest.raises(TaskError, match=message) as error:
        StarCraft("3m", seed=0)
    assert "\n" not in str(error.value)
    machine.wait_until_clean()


@pytest.mark.parametrize(
    ("system", "default", "settings", "executable"),
    [
        ("Windows", "C:/Program Files (x86)/StarCraft II", "Documents", r"\SC II\Versions\Base1\SC2_x64.exe"),
        (
            "Darwin",
            "/Applications/StarCraft II",
            "Library/Application Support/Blizzard",
            "/SC II/Versions/Base1/SC2.app/Contents/MacOS/SC2",
        ),
        ("Linux", "StarCraftII", None, None),
    ],
)
def test_the_game_is_sought_where_pysc2_seeks_it(machine, monkeypatch, system, default, settings, executable):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setenv("HOME", str(machine.folder))
    monkeypatch.chdir(machine.folder)
    monkeypatch.delenv("SC2PATH")
    assert starcraft_install.game_folder() == machine.folder / default
    if settings:
        machine.write(f"{settings}/StarCraft II/ExecuteInfo.txt", f"executable = {executable}\r\n\0")
        assert starcraft_install.game_folder() == Path("/SC II")
    monkeypatch.setenv("SC2PATH", "~/elsewhere")
    assert starcraft_install.game_folder() == machine.folder / "elsewhere"


TRAINER = """
import numpy as np
from {package}.smac.starcraft import StarCraft

env = StarCraft("3m", seed=0)
env.reset([0])
{ending}
"""


@pytest.mark.parametrize(
    ("package", "ending", "status"),
    [
        ("relmarl.envs", "exit", 0),
        ("envs", "exception", 1),
        ("envs", "Ctrl-C", -signal.SIGINT),
        ("envs", "SIGTERM", -signal.SIGTERM),
        ("envs", "SIGKILL", -signal.SIGKILL),
        ("envs", "SIGKILL of the worker too", -signal.SIGKILL),
    ],
)
def test_no_game_outlives_a_run(machine, package, ending, status):
    last_line = {"exit": "", "exception": "1 / 0"}.get(ending, "env.step(np.ones((1, 3), int))")
    machine.write("train.py", TRAINER.format(package=package, ending=last_line))
    machine.write("fault", "step hang 1")
    trainer = subprocess.Popen(
        [sys.executable, "train.py"],
        cwd=machine.folder,
        env=os.environ | {"PYTHONPATH": str(machine.site)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    if status < 0:  # stop it while it waits for a game that will never answer
        wait_until(lambda: (machine.folder / "hanging").exists() or trainer.poll() is not None)
        assert len(machine.running()) == 2
        if "worker" in ending:
            os.killpg(trainer.pid, signal.SIGSTOP)
            os.kill(machine.launches()[0][1], signal.SIGKILL)
        os.killpg(trainer.pid, -status)
    assert trainer.wait(60) == status
    assert len(machine.launches()) == 1
    machine.wait_until_clean()
