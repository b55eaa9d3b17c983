"""SMAC on the real game: oxwhirl's smac behind the batched interface, with one worker process per game."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..interface import Env, Step, TaskError, check_actions
from .maps import find_map
from .starcraft_install import INSTALL_SMAC, game_build, missing, missing_map, smac_version
from .starcraft_process import Worker
from .task import entities, smac_spec

__all__ = ["StarCraft", "missing"]

MAX_FAILURES = 3  # of one game, with no episode finished in between


class StarCraft(Env):
    """Episode i of a batch is played by game i, which is launched when a batch first needs it."""

    def __init__(self, map_name: str, seed: int, games: int = 4) -> None:
        self.map = find_map(map_name)
        self.spec = smac_spec(self.map, "starcraft")
        self.seed = seed
        self.max_batch = games
        self._workers: dict[int, Worker] = {}  # by game
        self._failures: Counter[int] = Counter()
        self._last: Step | None = None
        if games < 1:
            raise TaskError(f"StarCraft II needs at least one game, not {games}.")
        if problem := missing() or missing_map(self.spec.env_id) or self._try_smac():
            self.close()
            raise TaskError(problem)

    def reset(self, seeds: Sequence[int] | np.ndarray) -> Step:
        """Unlike a simulator, a game takes a seed only as it launches: later episodes go on from its own stream."""
        if not 1 <= len(seeds) <= self.max_batch:
            raise TaskError(f"reset takes 1 to {self.max_batch} seeds, one per game, not {len(seeds)}.")
        self._last = None
        game_seeds = [np.random.SeedSequence([self.seed, int(seed)]).generate_state(1).item() for seed in seeds]
        replies: dict[int, dict[str, Any]] = {}
        while waiting := {game: seed for game, seed in enumerate(game_seeds) if game not in replies}:
            replies |= self._ask("reset", waiting)
        return self._record(self._blank(len(seeds)), replies)

    def step(self, actions: np.ndarray) -> Step:
        last = self._last
        if last is None:
            raise TaskError("no episode is under way. Call reset first.")
        actions = check_actions(actions, last)  # smac's own check would pass for a failure of the game
        playing = {game: actions[game].tolist() for game in np.flatnonzero(~last.done).tolist()}
        self._last = None  # if this call is interrupted, the games are out of step with it
        replies = self._ask("step", playing)
        for game, reply in replies.items():
            if reply["terminated"] or reply["truncated"]:
                self._failures[game] = 0
        unchanged = last._asdict() | {"reward": np.zeros_like(last.reward)}
        return self._record(unchanged, {game: replies.get(game, {"aborted": True}) for game in playing})

    def versions(self) -> dict[str, str]:
        return {"starcraft_build": str(game_build()), "smac": smac_version()}

    def close(self) -> None:
        self._last = None
        while self._workers:
            self._workers.popitem()[1].close()

    def _try_smac(self) -> str | None:
        """Have the first worker load smac and the map's entry in it. Returns what is wrong, if anything."""
        worker = self._workers[0] = Worker(self.spec.env_id)
        worker.send("describe")
        reply = worker.receive()
        error = reply.get("error", "")
        if "Descriptors cannot" in error:
            return "smac needs protobuf's pure Python parser. Unset PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION."
        if error.startswith("KeyError"):
            return f"smac has no entry for the map {self.spec.env_id}. Add one to its smac_maps.py."
        if error:
            return f"smac failed to load ({error}). To repair it, run: {INSTALL_SMAC}"
        found = [reply[size] for size in ("n_agents", "n_actions", "obs_shape", "state_shape", "episode_limit")]
        spec = self.spec
        if found != [spec.n_agents, spec.n_actions, spec.obs_dim, spec.state_dim, spec.episode_limit]:
            return f"this smac gives {spec.env_id} other sizes than SMAC's. Run: pip uninstall smac && {INSTALL_SMAC}"
        return None

    def _ask(self, method: str, arguments: dict[int, Any]) -> dict[int, dict[str, Any]]:
        """Put one request to each of these games at once. A game that fails is shut down, and has no reply."""
        for game, argument in arguments.items():
            if game in self._workers and self._workers[game].busy:  # an earlier call was interrupted
                self._workers.pop(game).close()
            if game not in self._workers:
                self._workers[game] = Worker(self.spec.env_id)
            self._workers[game].send(method, argument)
        replies = {game: self._workers[game].receive() for game in arguments}
        for game in arguments:
            if "error" in replies[game]:
                self._drop(game, replies.pop(game)["error"])
        return replies

    def _drop(self, game: int, error: str) -> None:
        self._workers.pop(game).close()
        self._failures[game] += 1
        if self._failures[game] >= MAX_FAILURES:
            self.close()
            raise TaskError(
                f"StarCraft II failed {MAX_FAILURES} times in a row ({error}).\n"
                "To see the game's own messages, run: python -m smac.examples.random_agents"
            )
        logging.getLogger(__name__).warning("StarCraft II game %d failed (%s) and will be relaunched.", game, error)

    def _record(self, fields: dict[str, np.ndarray], replies: dict[int, dict[str, Any]]) -> Step:
        """Write each game's reply over its row of these fields of a Step, and complete the Step."""
        for game, reply in replies.items():
            for name, value in reply.items():
                fields[name][game] = value
        fields.update(
            zip(("position", "kind", "present", "features"), entities(self.map, fields["state"]), strict=True)
        )
        self._last = Step(**fields)
        return Step(*(array.copy() for array in self._last))

    def _blank(self, episodes: int) -> dict[str, np.ndarray]:
        spec = self.spec
        return {
            "obs": np.zeros((episodes, spec.n_agents, spec.obs_dim), np.float32),
            "state": np.zeros((episodes, spec.state_dim), np.float32),
            "avail": np.zeros((episodes, spec.n_agents, spec.n_actions), bool),
            "reward": np.zeros((episodes, spec.n_agents), np.float32),
            **{flag: np.zeros(episodes, bool) for flag in ("terminated", "truncated", "won", "aborted")},
        }
