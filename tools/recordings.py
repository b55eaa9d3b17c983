"""Replay recorded StarCraft II episodes of 3m in the simulator, and measure how far the two part."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envs.interface import Step, TaskError
from envs.smac import Simulator
from envs.smac.maps import MAPS
from envs.smac.records import GONE, GROUND, LOOPS_PER_STEP
from envs.smac.task import NO_OP, STOP, entities, layout_of, unit_rows
from envs.smac.units import UNITS
from tools.pymarl_policy import read_arrays

MAP, MARINE = MAPS["3m"], UNITS["marine"]
N_ALLIES = MAP.n_allies
ALLIES, ENEMIES = slice(0, N_ALLIES), slice(N_ALLIES, None)
GRID = 4096  # the game's positions are multiples of 1 / GRID


@dataclass(frozen=True)
class Trace:
    """E episodes of T steps; row t is before step t. V units, allies first. Everything is zero for the dead."""

    position: np.ndarray  # [E, T + 1, V, 2]
    health: np.ndarray  # [E, T + 1, V]
    cooldown: np.ndarray  # [E, T + 1, N], in game loops

    @staticmethod
    def of(states: np.ndarray) -> Trace:
        position, _, _, features = entities(MAP, states.reshape(-1, states.shape[-1]))
        return Trace(
            position=(position.reshape(*states.shape[:2], -1, 2).astype(float) * GRID).round() / GRID,
            health=(features[..., 0].reshape(*states.shape[:2], -1) * MARINE.health).round(),
            cooldown=unit_rows(layout_of(MAP), states)[0][..., 1] * MARINE.cooldown_scale,
        )

    def first_damage(self) -> np.ndarray:
        """[E]: the step, counted from 1, in which a unit is first hurt."""
        return (self.health < MARINE.health).any(-1).argmax(-1)

    def firing_period(self) -> float:
        """The mean loops between two shots of an ally that fires as fast as it can."""
        before, after = self.cooldown[:, :-1], self.cooldown[:, 1:]
        still = (self.position[:, :-1, ALLIES] == self.position[:, 1:, ALLIES]).all(-1)
        fired_again = still & (before > 0) & (after > before)
        return float(np.median((after - before + LOOPS_PER_STEP)[fired_again]))


@dataclass(frozen=True)
class Recordings:
    trace: Trace
    actions: np.ndarray  # [E, T, N]; -1 after the end

    @staticmethod
    def load(path: Path) -> Recordings:
        arrays = read_arrays(path)
        states, actions = arrays.get("states", np.zeros(0)), arrays.get("actions", np.zeros(0))
        if actions.ndim != 3 or states.shape != (len(actions), actions.shape[1] + 1, layout_of(MAP).state_dim):
            raise TaskError(
                f"{path} holds no episodes of 3m. Give a .npz with `states` [E, T + 1, 48] and `actions` [E, T, 3]."
            )
        return Recordings(Trace.of(states), actions.astype(np.int64))


def start_as_recorded(recordings: Recordings, seed: int) -> Simulator:
    """One episode per recording, with the enemies in the recorded order."""
    simulator = Simulator(MAP)
    start = simulator.reset(seed + np.arange(len(recordings.actions)))
    gaps = recordings.trace.position[:, 0, :, None] - start.position[:, None]
    units = simulator.batch.units
    units[:] = np.take_along_axis(units, np.linalg.norm(gaps, axis=-1).argmin(-1), axis=1)
    return simulator


def playable(actions: np.ndarray, step: Step) -> np.ndarray:
    """The recorded actions; where one is not available, the agent stops."""
    available = np.take_along_axis(step.avail, actions[..., None].clip(0), axis=-1)[..., 0] & (actions >= 0)
    return np.where(available, actions, np.where(step.avail[..., STOP], STOP, NO_OP))


def replay(recordings: Recordings, seed: int, corrected: bool) -> Trace:
    """Play the recorded actions. If `corrected`, each step starts from the recorded positions, health and cooldowns.

    Targets and the enemies' cooldowns are not recorded, so those are always the simulator's own.
    """
    simulator, real = start_as_recorded(recordings, seed), recordings.trace
    units, states = simulator.batch.units, [simulator.observe().state]
    for t in range(recordings.actions.shape[1]):
        if corrected:
            units["x"], units["y"] = np.moveaxis(real.position[:, t], -1, 0)
            units["last_x"], units["last_y"] = units["x"], units["y"]
            units["health"], units["layer"] = real.health[:, t], np.where(real.health[:, t] > 0, GROUND, GONE)
            units["cooldown"][:, ALLIES] = real.cooldown[:, t]
            simulator.batch.episodes["terminated"] = False
        states.append(simulator.step(playable(recordings.actions[:, t], simulator.observe())).state)
    return Trace.of(np.stack(states, axis=1))


@dataclass(frozen=True)
class Agreement:
    """Pairs are (recorded, simulated). Errors are means over every recorded step."""

    first_damage: tuple[float, float]  # the mean step, replaying the actions with no correction
    same_first_damage: float  # the share of episodes in which it is the same step
    firing_period: tuple[float, float]  # loops, likewise
    ally_damage: tuple[float, float]  # health lost per step, from the recorded state
    enemy_damage: tuple[float, float]
    ally_damage_error: float  # per unit and step
    enemy_damage_error: float
    ally_position_error: float  # after one step from the recorded state, in cells
    enemy_position_error: float


def compare(recordings: Recordings, seed: int) -> Agreement:
    real = recordings.trace
    free, corrected = replay(recordings, seed, corrected=False), replay(recordings, seed, corrected=True)
    played = recordings.actions[..., 0] >= 0  # [E, T]
    before, after, predicted = real.health[:, :-1][played], real.health[:, 1:][played], corrected.health[:, 1:][played]
    miss = np.linalg.norm(real.position - corrected.position, axis=-1)[:, 1:][played]
    alive, survived = before > 0, (after > 0) & (predicted > 0)

    def damage(side: slice) -> tuple[float, float]:
        return float((before - after)[:, side].sum(-1).mean()), float((before - predicted)[:, side].sum(-1).mean())

    def mean(values: np.ndarray, where: np.ndarray, side: slice) -> float:
        return float(values[:, side].mean(where=where[:, side]))

    return Agreement(
        first_damage=(float(real.first_damage().mean()), float(free.first_damage().mean())),
        same_first_damage=float((real.first_damage() == free.first_damage()).mean()),
        firing_period=(real.firing_period(), free.firing_period()),
        ally_damage=damage(ALLIES),
        enemy_damage=damage(ENEMIES),
        ally_damage_error=mean(np.abs(after - predicted), alive, ALLIES),
        enemy_damage_error=mean(np.abs(after - predicted), alive, ENEMIES),
        ally_position_error=mean(miss, survived, ALLIES),
        enemy_position_error=mean(miss, survived, ENEMIES),
    )
