"""The bookkeeping of one training run: its seeds, counters, tests, logs and checkpoints."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from . import checkpoint, display, folder, identity
from .device import choose_device
from .heap import Heap
from .options import UsageError, check_ranges
from .stopping import StopRequest

WEIGHTS, ROUND, TEST = range(3)  # a run's separate random streams
CHECKPOINT_SECONDS = 120


class Run:
    """Use as `with Run(...) as run:`, which closes the logs and the environment however the run ends.

    `env` is an environment of the batched interface, and `paper` the script's published settings.
    `bf16` lets `autocast` lower the precision, where the device is quicker for it and the task allows it.

    Each round reseeds every random stream from its own index, and checkpoints fall between rounds. That is why a
    continued run goes exactly as an unbroken one does, with no random state to save.
    """

    saved = ("round", "step", "episodes", "updates", "replayed_steps", "seconds", "update_seconds", "returns", "rows")

    def __init__(self, args: Any, env: Any, script: str, paper: dict[str, Any], bf16: bool = False):
        self.args, self.env, self.script, self.paper = args, env, Path(script), paper
        self.round = self.step = self.episodes = self.updates = self.replayed_steps = 0
        self.seconds = self.update_seconds = 0.0
        self.returns: list[float] = []  # of the last 100 training episodes
        self.rows: list[folder.Row] = []  # of metrics.csv
        self._bf16 = bf16 and env.spec.coarse
        self._sums: dict[str, torch.Tensor] = {}  # of the figures logged since the last test; kept on the device
        self._logged = 0
        self._heap = Heap()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            resources.enter_context(closing(self.env))
            resources.callback(self._heap.release)
            check_ranges(self.args)
            self.device, self.dtype, self._device_line = choose_device(self.args.cuda, self.args.threads, self._bf16)
            self._reseed(WEIGHTS)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._writing():
            self._resources.close()
        if error is None and self.rows:
            scores = display.scores(self.rows[-1])
            print(f"Finished {self.env.spec.label} after {self.step:,} steps: {scores}. Saved in {self.folder}")

    def rounds(self, online: torch.nn.Module, replay: Any = None, size: int = 0, **others: Any) -> Iterator[np.ndarray]:
        """Seeds for each round's `size` episodes, by default as many as can be played at once, until the run ends.

        The other arguments are all that training changes: they are restored now if --run-dir holds a run, and saved
        from then on. Nothing is written before this, so a script that refuses its options leaves nothing behind.
        """
        self._online, self._parts = online, {"run": self, "online": online, "replay": replay, **others}
        stop = self._resources.enter_context(StopRequest())
        if not self._start():
            return
        saved = time.monotonic()
        while self.step < self.args.total_timesteps:
            if stop.signal:
                self._save()
                again = f"To go on, repeat the command with --run-dir {shlex.quote(str(self.folder))}"
                stop.exit(f"Stopped after {self.step:,} steps. {again}")
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save()
                saved = time.monotonic()
            yield self._reseed(ROUND, self.round).integers(
                2**63, size=size or min(self.args.num_envs, self.env.max_batch)
            )
            self.round += 1
            self._require_finite(self._sums.items())
        self._save(drop_replay=replay is not None and not self.args.keep_replay)

    def collect(self, play: Callable[..., Sequence[Any]], seeds: np.ndarray, explore: float) -> list[Any]:
        """Play and count a training episode for each seed, --num-envs at a time."""
        episodes = self._play(play, seeds, self.args.num_envs, explore)
        for episode in episodes:
            self.count_episode(episode)
        return episodes

    def count_episode(self, episode: Any) -> None:
        self.step += episode.length
        self.episodes += 1
        self.returns = [*self.returns[-99:], episode.team_return]
        self._bar.update(min(self.step, self.args.total_timesteps) - self._bar.n)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Time updates, sampling included."""
        start = time.perf_counter()
        self._heap.release()
        yield
        self._heap.after_update()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        self.update_seconds += time.perf_counter() - start

    def autocast(self) -> torch.autocast:
        """Take matrix products in `self.dtype`."""
        return torch.autocast("cpu", enabled=self.dtype == torch.bfloat16)

    def count_update(self, replayed_steps: int, figures: dict[str, torch.Tensor]) -> None:
        """Note what an update drew and found. TensorBoard gets each figure's mean since the last test."""
        self.updates += 1
        self.replayed_steps += replayed_steps
        self._sums = {name: self._sums.get(name, 0) + value.detach().float() for name, value in figures.items()}
        self._logged += 1

    def test_due(self) -> bool:
        return self._on_schedule(self.step, self.rows) or self.step >= self.args.total_timesteps

    def test(self, play: Callable[[Any, Any, np.ndarray], Sequence[Any]]) -> None:
        """Score the greedy episodes of `play(env, online, seeds)`, write a row of every log, and save the weights."""
        self._require_finite([*self._sums.items(), *self._online.named_parameters()])
        means = {name: total.item() / self._logged for name, total in self._sums.items()}
        self._sums, self._logged = {}, 0
        seeds = self._reseed(TEST, self.step).integers(2**63, size=self.args.eval_episodes)
        episodes = self._play(play, seeds, len(seeds))
        row = {
            "step": self.step,
            "episodes": self.episodes,
            "updates": self.updates,
            "replayed_steps": self.replayed_steps,
            "seconds": round(time.perf_counter() - self._started, 3),
            "update_seconds": round(self.update_seconds, 3),
            "train_return": round(fmean(self.returns), 6),
            "test_return": round(fmean(episode.team_return for episode in episodes), 6),
            "test_win_rate": round(fmean(episode.won for episode in episodes), 6) if self.env.spec.has_wins else None,
        }
        self.rows.append(row)
        with self._writing():
            checkpoint.save(self.folder / "weights.pt", {k: v.cpu() for k, v in self._online.state_dict().items()})
            folder.write_metrics(self.folder, self.rows)
            for name, value in ({f"charts/{name}": value for name, value in row.items()} | means).items():
                if value is not None and name != "charts/step":
                    self._events.add_scalar(name, value, self.step)
            self._events.flush()
        self._bar.set_postfix_str(display.scores(row))

    def _play(self, play: Callable[..., Sequence[Any]], seeds: np.ndarray, at_once: int, *explore: float) -> list[Any]:
        """As many episodes as seeds. Only the real game loses any, and it does not repeat an episode for a seed."""
        episodes: list[Any] = []
        while len(episodes) < len(seeds):
            episodes += play(
                self.env, self._online, seeds[len(episodes) :][: min(at_once, self.env.max_batch)], *explore
            )
        return episodes

    def _on_schedule(self, step: int, earlier: list[folder.Row]) -> bool:
        return step // self.args.eval_interval > (earlier[-1]["step"] if earlier else 0) // self.args.eval_interval

    def _reseed(self, stream: int, index: int = 0) -> np.random.Generator:
        """Give PyTorch and the caller random numbers that do not depend on what was drawn before."""
        rng = np.random.default_rng([self.args.seed, stream, index])
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return rng

    def _require_finite(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, tensor in tensors:
            if not tensor.isfinite().all():
                raise UsageError(
                    f"training diverged before step {self.step:,}: {name} is not finite. "
                    f"{self.folder} keeps the last good checkpoint. Try a new run with a lower --learning-rate."
                )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"cannot write to {getattr(self, 'folder', 'runs')} ({error.strerror or error}). Any earlier "
                "checkpoint stands: make room and continue with that --run-dir, or choose another."
            ) from None

    def _start(self) -> bool:
        """Open the folder and the logs, and say what is run. False if the run has already finished."""
        args, spec = self.args, self.env.spec
        config = identity.describe(self.script, args, self.env)
        config |= {"device": self.device.type, "precision": str(self.dtype).removeprefix("torch.")}
        with self._writing():
            new = not args.run_dir and folder.new_folder(spec.env_id, self.script.stem, spec.backend, args.seed)
            self.folder = new or args.run_dir.expanduser()
            self._resources.enter_context(folder.claim(self.folder))
            if (self.folder / "config.json").exists() and not self._resume(config):
                return False
            folder.write_config(self.folder, config)
            with folder.replacing(self.folder / self.script.name) as copy:
                copy.write(self.script.read_bytes())
            self._started = time.perf_counter() - self.seconds
            if self.step:
                folder.write_metrics(self.folder, self.rows)  # without the rows that came after the checkpoint
            else:
                self._save()
            after_last_row = 1 + (self.rows[-1]["step"] if self.rows else 0)
            self._events = self._resources.enter_context(SummaryWriter(str(self.folder), purge_step=after_last_row))
        lines = [
            f"{self.script.stem} on {spec.label}, seed {args.seed}, {args.total_timesteps:,} steps.",
            self.env.notice,
            self._device_line,
            display.departures(config["options"], self.paper),
            f"Run folder: {self.folder}" + (f" (continuing from step {self.step:,})" if self.step else ""),
        ]
        print(*filter(None, lines), sep="\n", flush=True)
        self._bar = self._resources.enter_context(display.progress_bar(spec.label, self.step, args.total_timesteps))
        return True

    def _resume(self, config: dict[str, Any]) -> bool:
        """Take up the folder's run, and note in `config` any other code that had a part in it."""
        old, path = folder.read_config(self.folder), self.folder / "checkpoint.pt"
        identity.check_continues(self.folder, old, self.script, config)
        if not path.exists():
            if folder.read_metrics(self.folder):
                raise UsageError(
                    f"{self.folder} has results but no checkpoint.pt to go on from. Choose another --run-dir."
                )
            return True  # it was killed as it began
        state = checkpoint.load(path, self.device)
        folder.check_format(path, state.get("format"))
        try:
            for name, part in self._parts.items():
                if name != "replay" or not state["dropped_replay"]:
                    checkpoint.restore(part, state["parts"][name])
            self._sums, self._logged = state["figures"]
        except (KeyError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UsageError(f"{path} does not fit {self.script.name} ({cause}). Choose another --run-dir.") from None
        if self.step >= self.args.total_timesteps:
            if old["options"]["total_timesteps"] < self.args.total_timesteps:
                folder.write_config(self.folder, old | {"options": config["options"]})
            return False
        if state["dropped_replay"]:
            raise UsageError(
                f"{self.folder} finished after {self.step:,} steps and dropped its replay data, so it cannot be "
                "extended. Start a new run; --keep-replay keeps one extendable."
            )
        if self.rows and not self._on_schedule(self.rows[-1]["step"], self.rows[:-1]):
            self.rows.pop()  # the closing test of a run that is now extended
        config["earlier_code"] = old.get("earlier_code", [])
        if identity.code_changes(self.folder, old, self.script, config):
            config["earlier_code"].append({"code": old["code"], "versions": old["versions"], "until_step": self.step})
            if (copy := self.folder / self.script.name).exists():
                shutil.copyfile(copy, copy.with_stem(f"{copy.stem}-{old['code']}"))
        return True

    def _save(self, drop_replay: bool = False) -> None:
        self._require_finite(self._online.named_parameters())
        self.seconds = time.perf_counter() - self._started
        parts = {name: checkpoint.state_of(part) for name, part in self._parts.items()}
        state = {
            "format": folder.FORMAT,
            "parts": parts | {"replay": None} if drop_replay else parts,
            "dropped_replay": drop_replay,
            "figures": (self._sums, self._logged),
        }
        with self._writing():
            checkpoint.save(self.folder / "checkpoint.pt", state)
